"""playbooks/validate.yml on the example host vars, as people really type them. No host is contacted."""

import json
import re
import shutil

import pytest

from lab import warm
from lab.playbook import BIN
from lab.process import PROJECT, execute
from support import packaging

EXAMPLE = (PROJECT / "inventory/host_vars/gpu01.yml").read_text()
SAME = {
    "crlf": EXAMPLE.replace("\n", "\r\n"),
    "bom": "\ufeff" + EXAMPLE,
    "letter-case": EXAMPLE.replace("users:", "Users:")
    .replace("report", "Report")
    .replace("auto", "AUTO")
    .replace("64G", "64g"),
    "stray-spaces": EXAMPLE.replace("gpu-b", "' gpu-b '").replace("8100-8199", "8100 - 8199").replace("\n", "  \n"),
    "quoted-boolean": EXAMPLE.replace("true", '"yes"'),
    "empty-grants": EXAMPLE + "    grants:\n",
    "string-for-list": EXAMPLE.replace("[bob]", "bob").replace("grants:\n      - nvidia", "grants: nvidia"),
    "bare-off": EXAMPLE.replace("warn", "off"),
    "templated": EXAMPLE.replace("[bob]", "\"{{ ['bob'] }}\""),
}
REFUSED = {
    "boolean-name": (EXAMPLE.replace("gpu-b", "no"), "gpugate_repos[1].name: YAML read this as False"),
    "mapped-port": (EXAMPLE.replace("8100-8199", "22:22"), "'22:22' is not a port range"),
    "mapped-port-elsewhere": (EXAMPLE.replace("8100-8199", '"{{ ssh }}"') + "ssh: 22:22\n", "'22:22' is not a port"),
    "upper-case-name": (EXAMPLE.replace("gpu-b", "GPU-B"), "'GPU-B' is not a safe repo name"),
    "misspelt-list": (EXAMPLE.replace("gpugate_repos", "gpugate_repo"), "Did you mean gpugate_repos?"),
    "misspelt-setting": (EXAMPLE.replace("on_revoke", "on_revoked"), "Did you mean gpugate_on_revoke?"),
    "no-list": ("---\n", "gpugate_repos: is not set for this host"),
    "emptied-list": ("gpugate_repos:\n", "For no repos at all, write []"),
    "conflict": (EXAMPLE.replace("gpu=1", "gpu=all"), "gpu-a has nvidia.com/gpu=0 exclusively, so gpu-b cannot"),
}
FOUR_MISTAKES = (
    EXAMPLE.replace("64G", "lots").replace("[bob]", "[on]") + "gpugate_dri_kind: dri\ngpugate_dns: '{{ nowhere }}'\n"
)
DOUBTFUL = EXAMPLE + "    read_only_paths: ['/scratch:rw']\n    grants: [{device: a.b/c=0, until: 2020-01-01}]\n"


def validate(folder, files, group="gpu_hosts", playbook="playbooks/validate.yml"):
    (folder / "host_vars").mkdir()
    (folder / "hosts").write_text("\n".join([f"[{group}]", *files]))
    for name, text in files.items():
        (folder / f"host_vars/{name}.yml").write_bytes(text.encode())
    arguments = ["-v", "-i", str(folder / "hosts"), playbook]
    return warm.ansible_playbook(arguments, {"ANSIBLE_CALLBACK_RESULT_FORMAT": "json"})


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    files = {"clean": EXAMPLE, "four": FOUR_MISTAKES, **SAME, **{name: text for name, (text, _) in REFUSED.items()}}
    output = validate(tmp_path_factory.mktemp("typed"), files).stdout
    return {name: json.loads(answer) for name, answer in re.findall(r"^\w+: \[(\S+)\].*? => (.*)$", output, re.M)}


@pytest.mark.parametrize("name", SAME)
def test_another_spelling_gives_the_same_repos(answers, name):
    assert SAME[name] != EXAMPLE
    assert answers[name]["repos"] == answers["clean"]["repos"]


@pytest.mark.parametrize("name", REFUSED)
def test_a_mistake_is_named(answers, name):
    assert REFUSED[name][1] in answers[name]["msg"]


def test_all_mistakes_come_in_one_run(answers):
    assert [line.partition(": ")[0] for line in answers["four"]["msg"].splitlines()] == [
        *("gpugate_dns", "gpugate_dri_kind"),
        *("gpugate_repos[0] (gpu-a).limits.memory", "gpugate_repos[1] (gpu-b).users[0]"),
    ]


def test_warnings_are_shown_and_returned(tmp_path):
    tasks = [
        {"gpugate.host.validate": None, "register": "checked"},
        {"assert": {"that": "checked.warnings | length == 2"}},
    ]
    (tmp_path / "play.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    run = validate(tmp_path, {"gpu01": DOUBTFUL}, playbook=str(tmp_path / "play.yml"))
    assert run.code == 0, run.output
    assert "[WARNING]: gpu01: gpugate_repos[2] (gpu-a-dev).read_only_paths: /scratch:rw is taken for" in run.output
    assert "[WARNING]: gpu01: gpugate_repos[2] (gpu-a-dev).grants: the loan of a.b/c=0 ended" in run.output


def test_the_example_inventory_passes():
    assert "failed=0" in execute([str(BIN / "ansible-playbook"), "playbooks/validate.yml"], cwd=PROJECT).stdout


def test_a_repeated_key_fails(tmp_path):
    run = validate(tmp_path, {"gpu01": EXAMPLE + "    grants: []\n    grants: []\n"})
    assert run.code
    assert "duplicate mapping key 'grants'" in run.output


def test_an_inventory_without_the_group_fails(tmp_path):
    run = validate(tmp_path, {"gpu01": EXAMPLE}, group="gpu-host")
    assert run.code
    assert "no hosts in the group gpu_hosts" in run.output


def test_the_starter_folder_works_as_a_repository_of_ones_own(tmp_path):
    own = shutil.copytree(PROJECT / "starter", tmp_path / "own")
    wanted = own / "requirements.yml"
    wanted.write_text(wanted.read_text().replace("git+file:///path/to/gpugate", packaging.git_url(tmp_path)))
    environment = packaging.environment(tmp_path)
    execute([packaging.GALAXY, "collection", "install", "--offline", "-r", wanted.name], cwd=own, env=environment)

    def run_with(text):
        (own / "inventory/host_vars/gpu01.yml").write_text(text)
        command = [str(BIN / "ansible-playbook"), "gpugate.host.validate"]
        return execute(command, cwd=own, env=environment, check=False)

    shipped = run_with((own / "inventory/host_vars/gpu01.yml").read_text())
    assert (shipped.code, "[WARNING]" in shipped.output) == (0, False), shipped.output
    assert (own / "requirements.txt").read_text() == (PROJECT / "requirements.txt").read_text()
    assert re.search(r"^ +gpugate_dri_kind: 'dri' is not a CDI kind", run_with(FOUR_MISTAKES).stdout, re.M)
    repeated = run_with(EXAMPLE + "    grants: []\n    grants: []\n")
    assert repeated.code
    assert "duplicate mapping key 'grants'" in repeated.output

"""A value that YAML rewrites is read as it was typed or refused, wherever an operator may set it."""

import json

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from ansible_collections.gpugate.host.plugins.plugin_utils.as_typed import NUMBERS_HAVE_PLACES
from lab.playbook import BIN
from lab.process import execute

# The role's defaults are in play, as in site.yml. They are the first to name most variables.
PLAYBOOK = """
- hosts: all
  gather_facts: false
  vars_files: [listed.yml]
  roles:
    - {role: gpugate.host.host, when: false}
  tasks:
    - include_vars: included.yml
    - gpugate.host.validate:
      register: checked
      ignore_errors: true
    - set_fact:
        given: "{{ lookup('gpugate.host.variables', 'gate', 'grants', 'driver') }}"
      when: checked is not failed
    - copy:
        content: "{{ {'mistakes': checked.msg | default(''), 'given': given | default({})} | to_json }}"
        dest: "{{ playbook_dir }}/{{ inventory_hostname }}.json"
        mode: 0600
"""
GRACE = "gpugate_revoke_grace_seconds"


@pytest.fixture
def read(installed, tmp_path):
    """Run the playbook among these files, and return each host's mistakes and variables."""

    def run(files, *arguments):
        usual = {
            "play.yml": PLAYBOOK,
            "listed.yml": "{}",
            "included.yml": "{}",
            "word": "word",
            "inventory/hosts.yml": "all: {hosts: {one: {}}}",
            "inventory/group_vars/all.yml": "{gpugate_repos: [], ansible_connection: local}",
        }
        hosts = [name.rpartition("/")[2].removesuffix(".yml") for name in files if "host_vars" in name]
        usual["inventory/more.ini"] = "\n".join(hosts)
        for name, content in (usual | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        command = [str(BIN / "ansible-playbook"), "-i", "inventory", "--vault-password-file", "word", "play.yml"]
        python = f"ansible_python_interpreter={BIN / 'python'}"
        # Before 2.19, files that end in .ini are left out of an inventory's folder.
        env = installed["env"] | {"ANSIBLE_INVENTORY_IGNORE": ".md"}
        execute([*command, "-e", python, *arguments], cwd=tmp_path, env=env)
        return {file.stem: json.loads(file.read_text()) for file in tmp_path.glob("*.json")}

    return run


def in_vault(text):
    return VaultLib([("default", VaultSecret(b"word"))]).encrypt(text).decode()


def is_read_or_refused(answer, name, typed):
    if NUMBERS_HAVE_PLACES or not answer["mistakes"]:
        return answer["given"][name] == typed
    return answer["mistakes"].startswith(f"gpugate_{name}: YAML read") and "in quotes" in answer["mistakes"]


def test_a_hosts_own_values_are_read_as_typed(read):
    secret = in_vault("http://u:p@proxy.test").replace("\n", "\n    ")
    loan = "{device: a.b/c=0, until: 2099-01-04 09:00:00 +01:00}"
    hosts = {
        "plain": f"{GRACE}: 060\ngpugate_driver_wait: 24:00:00\ngpugate_driver_version: 550.120",
        "nested": "gpugate_pool: {devices: [], max_time: 24:00:00}\ngpugate_purge_repos: [007]",
        "merged": "base: &base {nice: 10:20}\ngpugate_default_ulimits: {<<: *base}",
        "vault": in_vault("gpugate_mtu: 01400"),
        "secret": f"gpugate_proxy:\n  http: !vault |\n    {secret}",
        "dated": f"gpugate_repos: [{{name: a, grants: [{loan}]}}]",
        "port": "gpugate_repos: [{name: a, ports: [80, 22:22]}]",
        "ports": "gpugate_host_ports: 22:22",
        "tilde": "gpugate_repos:\n  - name: a\n    read_only_paths: ~",
    }
    found = read({f"inventory/host_vars/{name}.yml": text for name, text in hosts.items()})
    given = {name: answer["given"] for name, answer in found.items()}
    assert [given["plain"][name] for name in ("revoke_grace_seconds", "driver_wait", "driver_version")] == [
        *("060", "24:00:00", "550.120")
    ]
    assert (given["nested"]["pool"]["max_time"], given["nested"]["purge_repos"]) == ("24:00:00", ["007"])
    assert given["merged"]["default_ulimits"] == {"nice": "10:20"}
    assert given["vault"]["mtu"] == "01400"
    assert given["secret"]["proxy"] == {"http": "http://u:p@proxy.test"}
    assert given["dated"]["repos"][0]["grants"][0]["until"] == "2099-01-04T09:00:00+01:00"
    assert all("'22:22' is not a port range" in found[name]["mistakes"] for name in ("port", "ports"))
    assert 'write "~" in quotes' in found["tilde"]["mistakes"]


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({"inventory/hosts.yml": f"all: {{hosts: {{one: {{{GRACE}: 060}}}}}}"}, ()),
        ({"included.yml": f"{GRACE}: 060"}, ()),
        ({"listed.yml": f"{GRACE}: 060"}, ()),
        ({"extra.yml": f"{GRACE}: 060"}, ("-e", "@extra.yml")),
        ({}, ("-e", f"{{{GRACE}: 060}}")),
        ({"inventory/host_vars/one.yml": f"{GRACE}: 48", "included.yml": f"{GRACE}: 060"}, ()),
    ],
    ids=["inventory", "include_vars", "vars_files", "file", "option", "overriding"],
)
def test_no_other_place_gives_a_misreading(read, files, arguments):
    assert is_read_or_refused(read(files, *arguments)["one"], "revoke_grace_seconds", "060")


def test_nor_does_a_template_or_a_neighbours_spelling(read):
    hosts = {
        "octal": f"{GRACE}: 060",
        "decimal": f"{GRACE}: 48",
        "named": "wait: 24:00:00\ngpugate_driver_wait: '{{ wait }}'",
        "filtered": "mtu: 02000\ngpugate_mtu: '{{ mtu | default(1400) }}'",
        "inner": "limits: {nice: 10:20}\ngpugate_default_ulimits: '{{ limits }}'",
        "harmless": "size: 1400\ngpugate_mtu: '{{ size }}'",
        "dated": "mine: [{name: a, grants: [{device: a.b/c=0, until: 2099-01-04}]}]\ngpugate_repos: '{{ mine }}'",
    }
    found = read({f"inventory/host_vars/{name}.yml": text for name, text in hosts.items()})
    assert is_read_or_refused(found["octal"], "revoke_grace_seconds", "060")
    assert is_read_or_refused(found["decimal"], "revoke_grace_seconds", "48")
    assert is_read_or_refused(found["named"], "driver_wait", "24:00:00")
    assert is_read_or_refused(found["filtered"], "mtu", "02000")
    assert is_read_or_refused(found["inner"], "default_ulimits", {"nice": "10:20"})
    assert str(found["harmless"]["given"]["mtu"]) == "1400"
    assert found["dated"]["given"] if NUMBERS_HAVE_PLACES else "Put it in quotes" in found["dated"]["mistakes"]


def test_a_number_from_no_yaml_is_taken_as_it_is(read):
    found = read({"inventory/more.ini": f"one {GRACE}=48"}, "-e", '{"gpugate_mtu": 1400}')["one"]["given"]
    assert (str(found["revoke_grace_seconds"]), str(found["mtu"])) == ("48", "1400")

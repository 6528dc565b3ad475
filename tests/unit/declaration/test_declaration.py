import re
from datetime import datetime, timezone

import pytest
import yaml

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare import values
from ansible_collections.gpugate.host.plugins.module_utils._declare.repos import as_declared, read_repos
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_declaration, read_section
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import RunSettings

NINE = datetime(2027, 1, 4, 9, tzinfo=timezone.utc)


@pytest.mark.parametrize(
    ("repos", "cause"),
    [
        ("[{name: a}, {name: a}]", "gpugate_repos[1] (a): is a duplicate of gpugate_repos[0] (a)"),
        ("[{name: ../etc}]", "'../etc' is not a safe repo name"),
        ("[{name: a.b}]", "'a.b' is not a safe repo name"),
        ('[{name: "a\\nExecStart=x"}]', "holds a control or invisible character"),
        ("[{name: no}]", "gpugate_repos[0].name: YAML read this as False"),
        ("[{name: 1.10}]", "YAML read this as 1.1"),
        ("[{users: [x]}]", "gpugate_repos[0]: has no name"),
        ("[a]", "gpugate_repos[0]: expected `key: value` lines"),
        ("{a: {users: [x]}}", "expected a list whose entries start with `- name:`"),
        ("[{name: a, users: 'x y'}]", "(a).users: 'x y' is not one account name"),
        ("[{name: a, grants: [0]}]", "(a).grants[0]: 0 is not a CDI device name"),
        ("[{name: a, grants: [nvidia.com/gpu:0]}]", "is not a CDI device name"),
        ("[{name: a, grants: [{device: a.b/c=0, exlusive: true}]}]", "grants[0]: unknown key 'exlusive'. Did you mean"),
        ("[{name: a, grants: [{device: a.b/c=0, exclusive: maybe}]}]", "'maybe' is neither true nor false"),
        ("[{name: a, grants: [a.b/c=0, {exclusive: true}]}]", "grants[1]: has no device"),
        ("[{name: a, grants: [a.b/c=0, {device: a.b/c=0, exclusive: true}]}]", "is there twice, on different terms"),
        ("[{name: a, grants: [{device: a.b/c=0, until: }]}]", "grants[0].until: has no value"),
        ("[{name: a, grants: [{device: a.b/c=0, exclusive: }]}]", "grants[0].exclusive: has no value"),
        ("[{name: a, ports: 1-9}, {name: a, ports: 1-9}]", "is a duplicate of"),
        ("[{nmae: a}]", "unknown key 'nmae'. Did you mean name?"),
        ("[{name: a, grants: [{devcie: a.b/c=0}]}]", "Did you mean device?"),
        ("[{name: a, grants: [{device: }]}]", "grants[0].device: has no value"),
        ("[{name: a, read_only: [/data]}]", "Did you mean read_only_paths?"),
        ("[{name: a, users: [x], Users: [y]}]", "the key users is there twice"),
        ("[{name: a, users: [[x]]}]", "users[0]: expected some text"),
        ("[{name: a, limits: 64G}]", "limits: expected `key: value` lines (memory, cpus, pids, disk)"),
        ("[{name: a, limits: {disk: 500}}]", "Give at least 16M, with the unit"),
        ("[{name: a, limits: {disk: 99999999999T}}]", "is not a size"),
        ("[{name: a, limits: {pids: 0}}]", "must be a whole number from 32"),
        ("[{name: a, limits: {storage: 2T}}]", "like limits: {disk: 2T}"),
        ("[{name: a, limits: {memory: lots}}]", "'lots' is not a size"),
        ("[{name: a, limits: {gpus: 2}}]", "'gpus'. Cards are granted by name, not by number: list each under"),
        ("[{name: a, limits: {vram: 8G}}]", "Grant a MIG slice"),
        ("[{name: a, gpus: [0]}]", "list each under the repo's `grants`"),
        ("[{name: a, memory: 8G}]", "Write it under the repo's `limits`"),
        ("[{name: a, grants: [{count: 1}]}]", "'count'. Cards are granted by name"),
        ("[{name: a, grants: [{device: a.b/c=0, days: 7}]}]", "Give its end, like until:"),
        ("[{name: a, hosts: [x]}]", "unknown key 'hosts'. Use one of: acts_for_others, docker_socket"),
        ("[{name: a, users: [al], acts_for_others: [hub]}]", "'hub' is no member. Add it to the repo's `users`"),
        ("[{name: a, grants: [{device: a.b/c=0, unit: x}]}]", "unknown key 'unit'. Use one of"),
        ("[{name: a, ports: 9-1}]", "is not a port range"),
        ("[{name: a, ports: 80-90}, {name: b, ports: 90}]", "[1] (b).ports: 90 overlaps 80-90 of gpugate_repos[0]"),
        ("[{name: a, limits: {memory: 64}}]", "is too little for a Docker daemon"),
        ("[{name: a, limits: {cpu: 4}}]", "Did you mean cpus?"),
        ("[{name: a, limits: {cpus: nan}}]", "is not a number of CPUs"),
        ("[{name: a, read_only_paths: [data]}]", "must be an absolute path"),
        ("[{name: a, read_only_paths: [/]}]", "/ overlaps /dev"),
        ("[{name: a, read_only_paths: [//dev/dri/]}]", "/dev/dri overlaps /dev"),
        ("[{name: a, read_only_paths: [/srv]}]", "/srv overlaps /srv/gpugate"),
        ("[{name: a, fork_of: b}, {name: b, fork_of: a}]", "(a).fork_of: leads back to this repo"),
    ],
)
def test_a_bad_repo_is_named_with_its_place(repos, cause):
    with pytest.raises(GpugateError, match=re.escape(cause)) as refusal:
        read_declaration({"repos": yaml.safe_load(repos)})
    assert len(refusal.value.mistakes) == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("data_root", "/srv/a b"),
        ("data_root", "/srv/%i"),
        ("data_root", "/var"),
        ("network", "10.0.0.1/8; drop"),
        ("dns", ["1.1.1.1 accept"]),
        ("host_ports", ["22; accept"]),
        ("registry_mirrors", "mirror.test"),
        ("metrics_file", "/etc/passwd"),
        ("proxy", {"ftp": "http://x"}),
        ("purge_repos", ["a"]),
        ("purge_repos", ["../home"]),
        ("cuda_check", True),
        ("insecure_registries", ["http://r.test"]),
        ("proxy", {"https": "proxy.test:3128"}),
        ("network", "10.0.0.0/30"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(GpugateError, match=f"^gpugate_{name}"):
        read_declaration({"repos": [{"name": "a"}], name: value})


def test_values_are_understood_and_read_back_the_same():
    typed = """[{Name: " a ", users: x, ports: 8100 \N{EN DASH} 8199, read-only-paths: /data//sets/,
    limits: {memory: 1.5 GiB, cpus: "2", pids: "500", disk: 2TB},
    grants: [{device: a.b/c=0, exclusive: "no", until: 2027-01-04 09:00}, a.b/c=1, a.b/c=1]}]"""
    (repo,) = read_repos(yaml.safe_load(typed))
    assert (repo.name, repo.users, repo.ports, repo.read_only_paths) == ("a", ("x",), ((8100, 8199),), ("/data/sets",))
    assert (repo.memory_bytes, repo.cpus, repo.pids, repo.disk_bytes) == (3 * 2**29, 2, 500, 2**41)
    assert [(grant.exclusive, grant.until) for grant in repo.grants] == [(False, NINE), (False, None)]
    assert read_repos([as_declared(repo)]) == (repo,)
    assert read_section(RunSettings, {"cuda_check": False}).cuda_check == "off"


def test_a_modules_arguments_are_refused_together():
    repos = [{"name": "a", "users": [1, "x y"]}, {"name": "b", "read_only_paths": ["/etc"]}]
    with pytest.raises(GpugateError) as refusal:
        read_declaration({"repos": repos, "dns": ["a", "1.1.1.1", "b"], "cuda_check": "loud"})
    assert [line.partition(": ")[0] for line in str(refusal.value).splitlines()] == [
        *("gpugate_cuda_check", "gpugate_dns[0]", "gpugate_dns[2]"),
        *("gpugate_repos[0] (a).users[0]", "gpugate_repos[0] (a).users[1]", "gpugate_repos[1] (b).read_only_paths"),
    ]


def test_a_proxy_is_read_and_its_password_is_never_repeated():
    proxy = {"https": " http://u:secret@p.test ", "http": None, "no_proxy": ["a", "b"]}
    assert read_section(RunSettings, {"proxy": proxy}).proxy == {"https": "http://u:secret@p.test", "no_proxy": "a,b"}
    for bad in ("http://u:secret@p.test", {"http": "u:secret@p.test"}):
        with pytest.raises(GpugateError, match=r"^gpugate_proxy") as refusal:
            read_section(RunSettings, {"proxy": bad})
        assert "secret" not in str(refusal.value)


def test_a_setting_with_no_value_keeps_its_default():
    assert read_section(RunSettings, {"data_root": None, "dns": "", "cuda_check": "Refuse"}) == RunSettings(
        cuda_check="refuse"
    )


def test_a_modules_arguments_give_the_repos_and_the_settings():
    repos, settings = read_declaration({"repos": [{"name": "b"}, {"name": "a"}], "host_ports": [22, "80-90"]})
    assert ([repo.name for repo in repos], settings.host_ports) == (["b", "a"], ((22, 22), (80, 90)))


def test_a_list_of_numbers_is_read_or_refused_as_a_whole():
    def digits(value):
        return values.each(value, "digits", lambda entry, where: values.whole_number(entry, where, 0, 9))

    assert digits([0, " 9 "]) == (0, 9)
    with pytest.raises(GpugateError, match=r"^digits\[0\]: 10 must be .*\ndigits\[2\]: 1.5 must be"):
        digits([10, 5, 1.5])

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_declaration
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import (
    HostConfig,
    RepoConfig,
    read_host_config,
)
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo, RunSettings
from ansible_collections.gpugate.host.plugins.module_utils._repos.converge import next_config
from ansible_collections.gpugate.host.plugins.module_utils._repos.network import firewall, link
from ansible_collections.gpugate.host.plugins.module_utils._repos.network.resolver import choose_resolver
from ansible_collections.gpugate.host.plugins.module_utils._system import unit_names
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.legacy_hook import (
    is_known_to_systemd,
    uses_legacy_hook,
)


def test_what_is_stored_reads_back_and_holds_no_secret_consent_or_grant(tmp_path):
    repos = [{"name": "a", "ports": "1-2, 9", "groups": "ml", "limits": {"cpus": 2}, "grants": ["a.b/c=0"]}]
    typed = {"repos": repos, "host_ports": "80-81", "cuda_check": "off"}
    config = next_config(HostConfig(repos={"a": RepoConfig(33)}), *read_declaration(typed))
    (tmp_path / "host.json").write_text(config.to_text())
    assert read_host_config(tmp_path / "host.json") == config
    assert (config.cuda_check, config.repos["a"].groups, config.link("a").repo_address) == (
        "off",
        ("ml",),
        "10.210.1.10",
    )

    repos[0]["grants"] = []
    typed |= {"proxy": {"http": "http://u:p@h"}, "build_proxy": {"http": "http://u:p@h"}, "allow_reload": True}
    assert next_config(config, *read_declaration(typed)).to_text() == config.to_text()


def test_a_repo_keeps_its_number_and_a_free_one_is_used_again():
    first = next_config(HostConfig(), [Repo("a"), Repo("b"), Repo("c")], RunSettings())
    second = next_config(first, [Repo("e"), Repo("c"), Repo("d"), Repo("b")], RunSettings())
    assert {name: repo.number for name, repo in second.repos.items()} == {"e": 0, "b": 1, "c": 2, "d": 3}


@pytest.mark.parametrize("repo", ["g", "g-x", "g_x", "g--", "0"])
def test_each_slice_is_a_direct_child_and_names_its_repo(repo):
    assert unit_names.slice_of(repo).count("-") == 1
    assert unit_names.repo_of_slice(unit_names.slice_of(repo)) == repo


@pytest.mark.parametrize(
    ("declared", "host_file", "expected"),
    [
        ([], "nameserver 192.0.2.1\nnameserver ::1\nsearch lab.test\n", "nameserver 192.0.2.1\nsearch lab.test\n"),
        ([], "# stub\nnameserver 127.0.0.53\n", "nameserver 192.0.2.9\n"),
        ([], "nameserver 127.0.1.1\nnameserver 192.0.2.1\n", "nameserver 10.210.0.1\n"),
        ([], "nameserver 192.0.2.1\nnameserver 127.0.0.1\n", "nameserver 192.0.2.1\n"),
        (["192.0.2.7"], "nameserver 127.0.0.1\n", "nameserver 192.0.2.7\n"),
    ],
)
def test_repos_get_a_resolver_that_they_can_reach(declared, host_file, expected):
    assert choose_resolver(declared, host_file, "nameserver 192.0.2.9\n").resolv_conf("10.210.0.1") == expected


def test_of_link_local_addresses_only_the_resolvers_port_and_the_listed_ones_are_open():
    config = next_config(
        HostConfig(), *read_declaration({"repos": [{"name": "a"}], "link_local_access": "169.254.7.8"})
    )
    resolver = choose_resolver([], "nameserver 127.0.0.53\n", "nameserver 169.254.7.7\n")
    for rules in (firewall.script(config, resolver), link.table("a", config, resolver)):
        assert [line.partition("ip daddr ")[2] for line in rules.splitlines() if "169.254." in line][-3:] == [
            "169.254.7.7 meta l4proto { tcp, udp } th dport 53 accept",
            "169.254.7.8 accept",
            "{ 169.254.0.0/16, 100.100.100.200, 168.63.129.16 } reject",
        ]


@pytest.mark.parametrize(
    ("host_config", "visible", "endangered"),
    [
        ({"DeviceRequests": [{"Driver": "", "Count": -1}]}, "", True),
        ({"Runtime": "nvidia"}, "all", True),
        ({"Runtime": "nvidia"}, "void", False),
        ({"Runtime": "runc"}, "all", False),
        ({"DeviceRequests": [{"Driver": "cdi"}]}, "all", False),
        ({"DeviceRequests": [{"Driver": ""}], "Privileged": True}, "all", False),
    ],
)
def test_which_containers_a_reload_would_harm(host_config, visible, endangered):
    container = {"HostConfig": host_config, "Config": {"Env": [f"NVIDIA_VISIBLE_DEVICES={visible}"]}}
    assert uses_legacy_hook(container) == endangered


@pytest.mark.parametrize(
    ("host_config", "allowed", "is_safe"),
    [
        pytest.param({}, ["/dev/char/1:3 rwm", "/dev/char/195:255 rwm"], True, id="by CDI, from 29.2"),
        pytest.param({}, ["/dev/char/1:3 rwm"], False, id="by the hook, where no spec names the card"),
        pytest.param({"Devices": [{"PathOnHost": "/dev/fuse"}]}, ["/dev/char/195:255 rwm"], True, id="with fuse"),
        pytest.param({"Devices": [{"PathOnHost": "/dev/nvidiactl"}]}, ["/dev/char/195:255 rwm"], False, id="by hand"),
        pytest.param({"DeviceCgroupRules": ["c 195:255 rwm"]}, ["/dev/char/195:255 rwm"], False, id="by a rule"),
        pytest.param({"DeviceRequests": [{"Driver": "cdi"}]}, ["/dev/char/195:255 rwm"], False, id="both ways"),
    ],
)
def test_gpus_that_systemd_knows_of_survive_a_reload(host_config, allowed, is_safe):
    assert is_known_to_systemd({"HostConfig": host_config}, allowed, {"/dev/char/195:255"}) == is_safe

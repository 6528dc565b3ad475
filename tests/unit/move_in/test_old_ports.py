"""Containers of the machine's own Docker that keep a repo's port."""

import json
import os

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig, RepoConfig
from ansible_collections.gpugate.host.plugins.module_utils._repos.move_in.leftovers import contested_ports
from ansible_collections.gpugate.host.plugins.module_utils._repos.network.ports import Port, write_leases
from ansible_collections.gpugate.host.plugins.module_utils._system.engine import machine

RUNNING = {"State": {"Running": True}}
STOPPED = {"HasBeenManuallyStopped": True, "State": {"ExitCode": 0}}
FAILED = {"State": {"ExitCode": 1}, "RestartCount": 3}


@pytest.fixture
def config(tmp_path, monkeypatch):
    for name, path in {"_DEFAULT_DATA": "old", "_CONFIG": "daemon.json", "_PID_FILE": "pid"}.items():
        monkeypatch.setattr(machine, name, tmp_path / path)
    monkeypatch.setattr(paths, "RUN_DIR", tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    repos = {"team": RepoConfig(0, ports=((8100, 8109),))}
    return HostConfig(data_root=str(tmp_path), shared_ports=((9000, 9999),), repos=repos)


def store(data, state=RUNNING, policy="always", port=8100, address="", **host_config):
    name, _colon, most = policy.partition(":")
    host_config["RestartPolicy"] = {"Name": name, "MaximumRetryCount": int(most or 0)}
    host_config["PortBindings"] = {"80/tcp": [{"HostIp": address, "HostPort": str(port)}]}
    (folder := data / "containers/1").mkdir(parents=True)
    (folder / "hostconfig.json").write_text(json.dumps(host_config))
    (folder / "config.v2.json").write_text(json.dumps({"Name": "/web", "HasBeenStartedBefore": True, **state}))


@pytest.mark.parametrize(
    ("container", "words"),
    [
        ({}, "and publishes 8100/tcp, which repo team has"),
        ({"policy": "on-failure", "address": "127.0.0.1"}, "docker.sock stop web`"),
        ({"state": STOPPED}, "at the next boot will publish 8100/tcp"),
        ({"state": FAILED, "policy": "unless-stopped"}, "update --restart no web`, or"),
        ({"state": FAILED, "policy": "on-failure"}, "next boot"),
        ({"state": FAILED, "policy": "on-failure:3"}, None),
        ({"state": STOPPED, "policy": "on-failure"}, None),
        ({"state": STOPPED, "policy": "unless-stopped"}, None),
        ({"state": {"HasBeenStartedBefore": False}}, None),
        ({"policy": "no"}, None),
        ({"port": 8110}, None),
        ({"port": 9000}, None),
        ({"address": "::1"}, None),
        ({"NetworkMode": "host"}, None),
    ],
)
def test_it_is_a_problem_if_it_has_the_port_now_or_after_a_boot(config, tmp_path, container, words):
    store(tmp_path / "old", **container)
    assert [words in problem for problem in contested_ports(config)] == [True] * bool(words)


def test_a_shared_port_is_the_repos_by_a_lease_or_by_a_container_that_has_lost_it(config, tmp_path):
    store(tmp_path / "old", port=9000)
    write_leases({Port(9000, "udp"): "team"})
    assert contested_ports(config) == []
    write_leases({Port(9000, "tcp"): "team"})
    assert len(contested_ports(config)) == 1
    write_leases({})
    store(config.engine_data("team"), port=9000)
    assert len(contested_ports(config)) == 1


def test_data_that_was_moved_and_remapped_is_found(config, tmp_path):
    store(tmp_path / "big/100000.100000")
    (tmp_path / "daemon.json").write_text(json.dumps({"data-root": str(tmp_path / "big")}))
    assert len(contested_ports(config)) == 1

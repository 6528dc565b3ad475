"""The warden's leases of shared ports and its choice of free ones, on a host made of files."""

import errno
import json
import random
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._base.ports import without
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_declaration
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import (
    HostConfig,
    RepoConfig,
    read_host_config,
)
from ansible_collections.gpugate.host.plugins.module_utils._repos.converge import next_config
from ansible_collections.gpugate.host.plugins.module_utils._repos.daemon import daemon_config
from ansible_collections.gpugate.host.plugins.module_utils._repos.network import firewall, link
from ansible_collections.gpugate.host.plugins.module_utils._repos.network import leases as ports
from ansible_collections.gpugate.host.plugins.module_utils._repos.network.ports import Port, read_leases, write_leases
from ansible_collections.gpugate.host.plugins.module_utils._repos.network.resolver import Resolver
from ansible_collections.gpugate.host.plugins.module_utils._system import cgroups

ANY = (1, 65535)


class Machine:
    def __init__(self, folder, monkeypatch):
        repos = {"a": RepoConfig(0, ((8100, 8101), (9000, 9000))), "b": RepoConfig(1)}
        self.config = HostConfig(str(folder), network="10.210.0.0/16", repos=repos, shared_ports=((8000, 8999),))
        self.running, self.bound = {"a": set(), "b": set()}, set()
        self.listening = {"self": set(), 1: set()}
        monkeypatch.setattr(paths, "RUN_DIR", folder / "run")
        monkeypatch.setattr(ports, "read_host_config", lambda: self.config)
        monkeypatch.setattr(ports, "cgroups", SimpleNamespace(**{**vars(cgroups), "containers": self._containers}))
        monkeypatch.setattr(ports, "view_pid", lambda _repo: 1)
        monkeypatch.setattr(ports, "listening_ports", lambda pid="self": self.listening[pid])
        monkeypatch.setattr(ports, "publish_leases", write_leases)
        monkeypatch.setattr(ports, "_reserve", self._reserve)
        self.restart_warden()

    def _containers(self, repo):
        return dict.fromkeys(self.running[repo], 1)

    def _reserve(self, port):
        if port in self.bound or port.number in self.listening["self"]:
            raise OSError(errno.EADDRINUSE, "Address already in use")
        self.bound.add(port)
        return SimpleNamespace(close=lambda: self.bound.remove(port))

    def restart_warden(self):
        self.bound.clear()
        self.keeper = ports.PortKeeper()

    def store(self, repo, name, *numbers, protocol="tcp", restart="no", is_running=False):
        folder = self.config.engine_data(repo) / "containers" / name
        folder.mkdir(parents=True, exist_ok=True)
        bindings = {f"80/{protocol}": [{"HostPort": str(number)} for number in numbers]}
        (folder / "hostconfig.json").write_text(
            json.dumps({"PortBindings": bindings, "RestartPolicy": {"Name": restart}})
        )
        (folder / "config.v2.json").write_text(json.dumps({"State": {"Running": is_running}}))

    def start(self, repo, name, *numbers, **terms):
        self.store(repo, name, *numbers, **terms)
        self.keeper.claim(repo, name)
        self.running[repo].add(name)
        self.keeper.end_start(repo, name)

    def leases(self):
        self.changes = Changes(check_mode=False)
        self.keeper.follow_declaration(self.changes)
        self.agains = {repo: self.keeper.follow_containers(repo, self.changes) for repo in self.config.repos}
        assert self.bound == set(read_leases())
        return {str(port): repo for port, repo in read_leases().items()}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def test_a_port_is_the_first_comers_until_its_container_stops(machine):
    machine.start("a", "a1", 8000, 8100)
    machine.start("b", "b2", 8000, protocol="udp")
    with pytest.raises(GpugateError, match="8000/tcp is taken by repo a"):
        machine.start("b", "b1", 8001, 8000)
    assert machine.leases() == {"8000/tcp": "a", "8000/udp": "b"}
    machine.running["a"].clear()
    machine.start("b", "b1", 8000)
    assert machine.leases() == {"8000/tcp": "b", "8000/udp": "b"}


@pytest.mark.parametrize(("port", "cause"), [(8500, "a service on the host"), (8100, "repo a")])
def test_a_port_of_the_host_or_of_a_repo_is_not_lent(machine, port, cause):
    machine.listening["self"].add(8500)
    with pytest.raises(GpugateError, match=f"taken by {cause}"):
        machine.start("b", "b1", port)
    assert machine.leases() == {}


def test_a_start_holds_its_port_until_it_has_failed_or_its_gate_has_long_been_silent(machine, monkeypatch):
    machine.store("a", "a1", 8000)
    machine.keeper.claim("a", "a1")
    assert machine.leases() == {"8000/tcp": "a"}
    machine.keeper.end_start("a", "a1")
    assert machine.leases() == {}
    monkeypatch.setattr(ports, "_START_SECONDS", -1)
    machine.keeper.claim("a", "a1")
    assert machine.leases() == {}
    with pytest.raises(GpugateError, match="no container's id"):
        machine.keeper.claim("a", "../../../b/docker/containers/b1")


def test_a_service_has_its_port_before_its_daemon_is_up_and_between_restarts(machine):
    machine.store("b", "b1", 8000, restart="always", is_running=True)
    machine.store("b", "b2", 8001, is_running=True)
    assert machine.leases() == {"8000/tcp": "b"}
    assert machine.agains["b"].seconds < machine.agains["a"].seconds
    machine.store("b", "b1", 8000, restart="always")
    assert machine.leases() == {}


def test_a_new_warden_keeps_the_holder_and_the_next_in_line_gets_the_port_later(machine):
    machine.start("b", "b1", 8000)
    machine.store("a", "a1", 8000)
    machine.running["a"].add("a1")
    machine.restart_warden()
    assert machine.leases() == machine.leases() == {"8000/tcp": "b"}
    assert "Container a1 of repo a runs without a port" in machine.changes.warnings[0]
    machine.running["b"].clear()
    assert machine.leases() == {"8000/tcp": "a"}


@pytest.mark.parametrize("change", [{"shared_ports": ()}, {"repos": {"a": RepoConfig(0, ((8000, 8000),))}}])
def test_a_lease_ends_when_the_declaration_no_longer_allows_it(machine, change):
    machine.start("b", "b1", 8000)
    assert "tcp dport { 8000 } dnat to 10.210.0.10" in firewall.script(machine.config, Resolver(), read_leases())
    machine.config = replace(machine.config, **change)
    assert "tcp dport {" not in firewall.script(machine.config, Resolver(), read_leases())
    assert machine.leases() == {}


@pytest.mark.parametrize(
    ("repo", "wanted", "cause"),
    [
        ("a", (), None),
        ("a", (8001, 8101), None),
        ("b", (8001, 8000), "8000/tcp is taken by repo a"),
        ("a", (8000,), "8000/tcp is taken by the container a1"),
        ("a", (8100,), "8100/tcp is taken by the container a1"),
        ("b", (8101,), "8101/tcp is taken by repo a"),
        ("b", (8500,), "a service on the host"),
        ("b", range(8200, 8457), "256 shared ports at once"),
    ],
)
def test_an_obstacle_is_named_and_nothing_is_lent(machine, repo, wanted, cause):
    machine.start("a", "a1", 8000, 8100)
    machine.listening["self"].add(8500)
    machine.store(repo, "c", *wanted)
    obstacle = machine.keeper.obstacle(repo, "c")
    assert cause in obstacle if cause else obstacle is None
    assert machine.bound == set(read_leases()) == {Port(8000, "tcp")}
    assert machine.keeper.obstacle("a", "a1") is None


def test_a_repo_whose_files_hang_keeps_its_ports_and_holds_up_no_other(machine, monkeypatch):
    def read(data, container_id):
        if container_id == "a2":
            has_begun.set()
            is_over.wait()
        return read_container(data, container_id)

    machine.start("a", "a1", 8000)
    has_begun, is_over, read_container = threading.Event(), threading.Event(), ports.read_container
    monkeypatch.setattr(ports, "read_container", read)
    monkeypatch.setattr(ports, "_HOLDER_SECONDS", 0.01)
    stuck = threading.Thread(target=machine.keeper.claim, args=("a", "a2"))
    stuck.start()
    try:
        has_begun.wait()
        machine.start("b", "b1", 8001)
        with pytest.raises(GpugateError, match="taken by repo a"):
            machine.start("b", "b2", 8000)
    finally:
        is_over.set()
        stuck.join()
    assert machine.leases() == {"8000/tcp": "a", "8001/tcp": "b"}


def test_leases_whose_file_has_gone_are_published_again(machine):
    machine.start("b", "b1", 8000)
    ports.leases_file().unlink()
    assert machine.leases() == {"8000/tcp": "b"}


def test_no_repo_takes_all_the_ports(machine):
    with pytest.raises(GpugateError, match="256 shared ports at once"):
        machine.start("b", "b1", *range(8200, 8457))
    assert machine.leases() == {}


def test_whatever_starts_stops_and_crashes_a_lease_is_a_running_containers(machine):
    rng, port_of = random.Random(1), {}
    for step in range(150):
        repo, name, number = rng.choice("ab"), f"{step:x}", rng.randrange(8000, 8004)
        if rng.random() < 0.1:
            machine.restart_warden()
        if machine.running[repo] and rng.random() < 0.5:
            machine.running[repo].remove(min(machine.running[repo]))
        port_of[name] = f"{number}/tcp"
        if machine.leases().get(port_of[name], repo) == repo:
            machine.start(repo, name, number)
        assert set(machine.leases().items()) == {(port_of[n], r) for r, names in machine.running.items() for n in names}


def test_ranges_are_taken_from_ranges_as_sets_are():
    def some():
        return [(low, low + rng.randrange(6)) for low in rng.sample(range(30), rng.randrange(4))]

    def members(ranges):
        return {port for low, high in ranges for port in range(low, high + 1)}

    rng = random.Random(1)
    for first, second in ((some(), some()) for _round in range(300)):
        assert members(without(first, second)) == members(first) - members(second)


def test_a_damaged_record_is_no_leases(machine):
    write_leases({Port(8000, "tcp; flush ruleset"): "a"})
    assert read_leases() == {}
    (paths.RUN_DIR / "shared-ports.json").write_text("{")
    assert read_leases() == {}


def test_a_chosen_port_is_one_that_nothing_has_or_will_ask_for(machine):
    machine.store("a", "a1", 9000)
    assert machine.keeper.choose("a", [ANY], [8101]) == ["8100"]
    machine.listening[1].add(8101)
    (shared,) = machine.keeper.choose("a", [ANY], [])
    assert 8102 <= int(shared) <= 8999
    machine.listening["self"].add(8000)
    assert machine.keeper.choose("b", [(8000, 8001)], []) == ["8001"]
    with pytest.raises(GpugateError, match="no host port is free among 8000-8001"):
        machine.keeper.choose("b", [(8000, 8001)], [])


def test_where_every_port_is_promised_the_engine_picks_at_each_start(machine):
    machine.config = replace(machine.config, shared_ports=())
    machine.store("a", "a1", 8100, 8101, 9000)
    assert machine.keeper.choose("a", [ANY], []) == ["8100-8101"]
    machine.listening[1].update([8100, 8101])
    assert machine.keeper.choose("a", [ANY], []) == ["9000-9000"]


def test_the_declaration_reaches_the_files(tmp_path):
    typed = [{"name": "a", "ports": "11434, 8100-8199, 8150"}, {"name": "b", "ports": [1025], "stock_flags": "Refuse"}]
    repos, settings = read_declaration({"repos": typed, "stock_flags": "translate", "shared_ports": "1024-32767"})
    config = next_config(HostConfig(), repos, settings)
    (tmp_path / "host.json").write_text(config.to_text())
    assert read_host_config(tmp_path / "host.json") == config
    assert config.ports_to_share() == ((1024, 1024), (1026, 8099), (8200, 11433), (11435, 32767))
    for repo, translates in zip(repos, (True, False)):
        own = settings.of_repo(repo)
        assert daemon_config(repo.name, config, own)["builder"]["entitlements"]["network-host"] is translates


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"repos": [{"name": "a", "ports": [1, 9000]}, {"name": "b", "ports": "8990-9010"}]}, "overlaps 9000 of"),
        ({"repos": [{"name": "a", "ports": [8000, "80:80"]}]}, r"ports\[1\]: '80:80' is not a port range"),
        ({"repos": [{"name": "a", "docker_socket": "/run/docker.sock"}]}, "neither true nor false"),
        ({"repos": [], "stock_flags": True}, "not one of: refuse, translate"),
        ({"repos": [], "shared_ports": True}, "gpugate_shared_ports: what YAML reads as true is not a port range"),
    ],
)
def test_a_mistake_is_named(typed, cause):
    with pytest.raises(GpugateError, match=cause):
        read_declaration(typed)


def test_host_gateway_leads_to_the_host_but_for_the_repos_own_ports(machine):
    assert "dnat" not in link.table("a", machine.config, Resolver())
    config = replace(machine.config, host_ports=((8099, 8102), (8102, 8103)))
    assert "th dport { 8099, 8102-8103 } dnat to 10.210.0.1" in link.table("a", config, Resolver())

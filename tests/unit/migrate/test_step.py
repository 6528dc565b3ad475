"""The step from 1.x, on what the real releases stored. `python -m support.former_hosts` captures that in the lab."""

import itertools
import json
import os
from datetime import datetime, timezone
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import LedgerFile, read_ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.members import members_file, read_members
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import claims_path, read_book
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.health import read_health
from ansible_collections.gpugate.host.plugins.module_utils._cards.record import read_record
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import POOL, Terms
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import RepoConfig, read_host_config
from ansible_collections.gpugate.host.plugins.module_utils._driver.drain import read_upgrade
from ansible_collections.gpugate.host.plugins.module_utils._migrate import step
from ansible_collections.gpugate.host.plugins.module_utils._migrate.readiness import config_to_check
from ansible_collections.gpugate.host.plugins.module_utils._migrate.stamp import OtherReleaseError, check_release
from ansible_collections.gpugate.host.plugins.module_utils._report.history import read_history
from ansible_collections.gpugate.host.plugins.module_utils._report.meter import read_use
from ansible_collections.gpugate.host.plugins.module_utils._repos import rollout
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage.seal import sealed_by_us
from ansible_collections.gpugate.host.plugins.module_utils._system import systemd
from support.repos import GPU0, GPU1

RELEASES = ("1.0.1", "1.1.0")
CARD0, CARD1 = "GPU-1ab00000-0000-4000-8000-000000000000", "GPU-1ab11111-1111-4111-8111-111111111111"
END = datetime(2099, 1, 4, tzinfo=timezone.utc)
STATE = "/var/lib/gpugate"


def grants():
    found = read_ledger(paths.LEDGER).grants
    return {(g.owner, g.device): (g.state, g.exclusive, g.until, g.lent_by, g.cards, g.lent) for g in found}


def audit():
    return [json.loads(line) for line in LedgerFile(paths.LEDGER).log.read_text().splitlines()]


def test_what_1_0_1_stored(machine):
    machine.install("1.0.1").put("/run/gpugate/sealed", "/srv/gpugate")
    machine.migrate()

    assert grants() == {
        ("alpha", GPU0): ("active", True, None, "", {CARD0}, set()),
        ("guest", GPU1): ("active", False, END, "", {CARD1}, set()),
    }
    assert read_ledger(paths.LEDGER).on_revoke == "stop"
    repos = {"alpha": RepoConfig(0, ports=((8100, 8109),)), "guest": RepoConfig(1), "fork": RepoConfig(2)}
    assert read_host_config().repos == repos
    assert sealed_by_us() == "/srv/gpugate"


def test_what_1_1_0_stored(machine):
    machine.install("1.1.0").migrate()

    assert grants() == {
        (POOL, GPU1): ("active", True, None, "", {CARD1}, set()),
        ("alpha", GPU0): ("lent", True, None, "", set(), {CARD0}),
        ("guest", GPU0): ("active", True, END, "alpha", {CARD0}, set()),
    }
    ledger, config = read_ledger(paths.LEDGER), read_host_config()
    assert (ledger.pool, ledger.drains, ledger.on_unhealthy) == (Terms({"alpha": 1}, 7200), {GPU0: {CARD0}}, "cordon")
    claims = [(c.container, c.state, c.account, c.cards) for c in read_book(claims_path(paths.LEDGER)).claims]
    assert claims == [("service", "running", "alice", {CARD1}), ("queued", "waiting", "alice", set())]
    assert config.repos == {
        "alpha": RepoConfig(0, ports=((8100, 8109), (8200, 8200)), memory_bytes=2 * 2**30, pids=500),
        "guest": RepoConfig(1, docker_socket=True),
    }
    assert (config.shared_ports, config.metrics_file) == (((9100, 9199),), "/var/tmp/gpugate.prom")
    assert not machine.files() & {f"{STATE}/{name}.json" for name in ("loans", "pool", "maintenance")}


def test_todays_readers_open_the_files_that_stay_as_they_are(machine):
    machine.install("1.1.0").migrate()
    problems = []

    assert [fault.kind for fault in read_health(paths.HEALTH).cards["0000:01:00.0"].faults("0000:01:00.0")] == ["reset"]
    assert set(read_upgrade().cards) == {CARD0, CARD1}
    assert read_members(members_file("guest")).uids == {"bob": 1001}
    assert len(read_record(paths.DEFAULT_INVENTORY)["gpus"]) == 2
    assert ({entry.account for entry, _use in read_use(0, 2**32, problems)}, problems) == ({"alice", "bob"}, [])
    assert [(event.event, event.name) for event in read_history("guest")][-1] == ("start", "borrower")


def test_a_loan_whose_grants_were_never_written_stays_unmade(machine):
    machine.install("1.1.0").edit(f"{STATE}/loans.json", serial=99, earlier=[])
    machine.migrate()
    assert [(key, value[0]) for key, value in grants().items()] == [
        ((POOL, GPU1), "active"),
        (("alpha", GPU0), "active"),
    ]


@pytest.mark.parametrize("version", RELEASES)
def test_running_containers_are_named_and_nothing_changes(machine, version):
    machine.install(version).start("alpha", "train", 3600)
    machine.start("guest", "serve", policy="always")
    before = machine.state()

    for attempt in (machine.migrate, lambda: config_to_check(machine.settings())):
        with pytest.raises(
            GpugateError, match=r"(?s)train in repo alpha \(3600 s.*serve in .*own release still serves"
        ):
            attempt()
    predicted = machine.migrate(allow_stop=True, check_mode=True).actions

    assert "stop container serve in repo guest (10 s to stop, has a restart policy)" in predicted
    assert config_to_check(machine.settings(allow_stop=True)).repos["guest"].number == 1
    assert (machine.state(), machine.signalled) == (before, [])


def test_a_container_that_starts_at_the_last_moment_is_spared_too(machine, monkeypatch):
    files, units = machine.install("1.1.0").state()
    monkeypatch.setattr(systemd, "act", lambda *arguments: (machine.start("alpha", "late"), machine.act(*arguments)))

    with pytest.raises(GpugateError, match=r"(?s)late in repo alpha.*own release still serves"):
        machine.migrate()

    assert (files.items() <= machine.state()[0].items(), machine.units, machine.signalled) == (True, units, [])


def test_each_job_gets_its_own_timeout_and_the_serials_go_on_in_a_rotated_log(machine):
    machine.install("1.1.0").path(f"{STATE}/audit.log").unlink()
    for repo, name, seconds in (("alpha", "long", 3600), ("alpha", "usual", None), ("guest", "endless", -1)):
        machine.start(repo, name, seconds)

    machine.migrate(allow_stop=True)

    assert sorted(machine.signalled) == [("endless", 600), ("long", 3600), ("usual", 10)]
    assert [entry["serial"] for entry in audit() if entry["event"] == "stop"] == [9, 10, 11]


def test_a_job_that_does_not_die_keeps_the_step_unfinished(machine, monkeypatch):
    machine.install("1.1.0").start("alpha", "stuck")
    monkeypatch.setattr(step, "end_containers", lambda *_arguments: None)
    with pytest.raises(GpugateError, match="did not die: stuck"):
        machine.migrate(allow_stop=True)
    with pytest.raises(GpugateError, match="An interrupted run has closed the repos"):
        machine.migrate()


DAMAGE = ["", "{", "[]", '{"format": 1}', '{"format": 7}']
STORES = [
    "/etc/gpugate/host.json",
    *(f"{STATE}/{n}.json" for n in ("grants", "loans", "pool", "maintenance", "claims")),
]


@pytest.mark.parametrize("name", STORES)
def test_a_damaged_file_is_named_and_nothing_is_lost(machine, name):
    machine.install("1.1.0").start("alpha", "train")
    wrong_types = {
        key: value if key == "format" else [7] for key, value in json.loads(machine.state()[0][name]).items()
    }
    for text in (*DAMAGE, json.dumps(wrong_types)):
        machine.put(name, text)
        before = machine.state()
        with pytest.raises(GpugateError, match=f"^{machine.path(name)} .*(Restore it|Upgrade the)"):
            machine.migrate(allow_stop=True)
        assert machine.state() == before


@pytest.mark.parametrize("name", ["/etc/gpugate/host.json", f"{STATE}/pool.json"])
def test_a_file_without_which_the_others_would_be_misread_must_be_there(machine, name):
    machine.install("1.1.0").path(name).unlink()
    with pytest.raises(GpugateError, match=f"{name} is missing.* of the host's own release"):
        machine.migrate()


class Killed(BaseException):
    pass


def outcome(machine):
    assert [entry["serial"] for entry in audit()] == list(range(1, len(audit()) + 1))
    # A writer that dies just after it has logged a stop leaves it to be logged again.
    logged = {(entry["event"], entry["device"], entry.get("container")) for entry in audit()}
    stores = read_ledger(paths.LEDGER), read_book(claims_path(paths.LEDGER)), read_host_config()
    return stores, logged, machine.signalled, machine.units, set(machine.state()[0])


@pytest.mark.parametrize("version", RELEASES)
def test_killed_at_any_step_it_fails_closed_and_the_next_run_finishes(machine, monkeypatch, version):
    monkeypatch.setattr(os, "fsync", lambda _descriptor: None)
    machine.install(version).start("alpha", "train")
    machine.migrate(allow_stop=True)
    whole = outcome(machine)

    for last_step in itertools.count():
        machine.install(version).start("alpha", "train")
        stored, steps = {name: text for name, text in machine.state()[0].items() if name in STORES}, itertools.count()

        def mortal(call, steps=steps, last_step=last_step):
            def step_or_die(*arguments, **options):
                if next(steps) >= last_step:
                    raise Killed
                return call(*arguments, **options)

            return step_or_die

        with monkeypatch.context() as patch:
            for owner, name in ((os, "replace"), (Path, "unlink"), (systemd, "act"), (step, "end_containers")):
                patch.setattr(owner, name, mortal(getattr(owner, name)))
            try:
                machine.migrate(allow_stop=True)
                break
            except Killed:
                pass

        is_untouched = stored.items() <= machine.state()[0].items() and not machine.signalled
        assert is_untouched or (machine.units <= {"gpugate-view@alpha.service"} and not rollout.BOOT_LINK.exists())
        with pytest.raises(OtherReleaseError):
            check_release(only_reads=True)
        assert config_to_check(machine.settings(allow_stop=True)) == whole[0][2]
        machine.migrate(allow_stop=True)
        assert outcome(machine) == whole, last_step

    assert last_step > 12

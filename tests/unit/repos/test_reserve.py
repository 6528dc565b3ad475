import errno
import os

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._base.files import write_atomically
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import read_host_config
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._repos.damage import find_damage
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage import ballast
from ansible_collections.gpugate.host.plugins.module_utils._repos.units import reserved_percent
from ansible_collections.gpugate.host.plugins.module_utils._system.disk import Room

MIB, GIB = 2**20, 2**30


@pytest.mark.parametrize(("gibibytes", "percent"), [(2, 10), (32, 10), (64, 7), (256, 2), (2048, 1)])
def test_the_hosts_part_of_the_memory_suits_the_machine(gibibytes, percent):
    assert reserved_percent(gibibytes * GIB) == percent


def test_a_disk_within_its_reserve_is_a_problem(machine):
    for reserve, count in ((2**60, 1), (MIB, 0)):
        machine.converge(Repo("a"), disk_reserve=reserve)
        assert sum("pulls, loads and builds are refused" in each for each in find_damage(read_host_config())) == count


def test_the_ledger_alone_is_written_on_a_full_disk_and_the_ballast_grows_back(machine, monkeypatch):
    def keep(free):
        monkeypatch.setattr(ballast, "room_at", lambda _path: Room(400 * MIB, free, 20 * MIB))
        ballast.keep_ballast(Changes(check_mode=False))
        return paths.BALLAST.stat().st_size

    def fsync(_descriptor):
        if paths.BALLAST.stat().st_size == 4 * MIB:
            raise OSError(errno.ENOSPC, "No space left on device")

    paths.STATE_DIR.mkdir(parents=True)
    assert keep(free=100 * MIB) == 4 * MIB
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(GpugateError, match="No space left"):
        write_atomically(paths.usage_dir() / "totals.json", "{}")
    write_atomically(paths.LEDGER, "{}")
    assert paths.LEDGER.read_text() == "{}"
    assert keep(free=MIB) < keep(free=100 * MIB) == 4 * MIB

    paths.LEDGER.unlink()
    machine.uninstall()
    assert not paths.BALLAST.exists()

import os
import threading
from types import SimpleNamespace

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._gate import server
from ansible_collections.gpugate.host.plugins.module_utils._system.disk import room_at
from support.gate import PATIENCE, Rig, read_to_end, read_until

GIB = 2**30


@pytest.fixture
def disk(monkeypatch):
    disk = SimpleNamespace(size=1000 * GIB, free=500 * GIB)
    monkeypatch.setattr(
        os,
        "statvfs",
        lambda _path: SimpleNamespace(f_frsize=1, f_blocks=disk.size, f_bfree=disk.free, f_bavail=disk.free),
    )
    return disk


@pytest.fixture
def rig(tmp_path_factory, monkeypatch, disk):
    monkeypatch.setattr(server, "_ROLL_CALL_SECONDS", 0.01)
    with Rig(tmp_path_factory.mktemp("gate")) as rig:
        yield rig


@pytest.mark.parametrize(("size", "reserve"), [(2 * GIB, 107374182), (1000 * GIB, 50 * GIB), (30000 * GIB, 100 * GIB)])
def test_the_reserve_suits_the_disk(disk, size, reserve):
    disk.size, disk.free = size, size // 2
    assert room_at("/").reserve == reserve


@pytest.mark.parametrize(
    "line",
    [
        *("POST /images/create?fromImage=a", "POST /images/load", "POST /build", "POST /session"),
        *("POST /commit?container=c", "PUT /containers/c/archive?path=/"),
    ],
)
def test_what_fills_the_disk_is_refused_within_the_reserve(rig, disk, line):
    disk.free = 49 * GIB
    status, answer = rig.call(*line.split())
    assert (status, rig.engine.seen) == (507, [])
    assert "are kept for running jobs. Make room with `docker system prune`" in answer["message"]


@pytest.mark.parametrize("line", ["DELETE /images/a", "POST /images/prune", "POST /build/prune", "POST /grpc"])
def test_room_can_be_made_on_a_full_disk(rig, disk, line):
    disk.free = 0
    assert rig.call(*line.split())[0] == 204


def test_the_operator_can_choose_the_reserve(rig, disk):
    disk.free = 2 * GIB
    rig.configure(disk_reserve=GIB)
    assert rig.call("POST", "/commit?container=c")[0] == 204


def test_a_pull_under_way_is_cut_off_before_the_disk_is_full_and_a_log_is_not(rig, disk):
    was_cut = threading.Event()

    def stream(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nfirst")
        was_cut.wait(PATIENCE)
        handler.wfile.write(b"second")

    rig.engine.scripts |= {"/create": stream, "/logs": stream}
    lines = (b"POST /images/create?fromImage=a", b"GET /containers/c/logs")
    pull, log = (rig.connect(line + b" HTTP/1.1\r\nHost: docker\r\n\r\n") for line in lines)
    for connection in (pull, log):
        read_until(connection, b"first")
    disk.free = 24 * GIB
    assert read_to_end(pull) == b""
    was_cut.set()
    assert read_to_end(log) == b"second"
    assert [entry["event"] for entry in rig.journal()] == ["cut"]

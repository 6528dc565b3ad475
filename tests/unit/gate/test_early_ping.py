import threading

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._gate import ping as early_ping
from ansible_collections.gpugate.host.plugins.module_utils._system.engine import api_versions
from support.gate import PATIENCE

ENGINES = b"HTTP/1.1 200 OK\r\nApi-Version: 1.51\r\nContent-Length: 0\r\n\r\n"


def ping(rig, agent=b"Docker-Client/29.5.0 (linux)"):
    return rig.exchange(b"HEAD /_ping HTTP/1.1\r\nHost: d\r\nUser-Agent: %b\r\nConnection: close\r\n\r\n" % agent)


@pytest.fixture
def started(rig, monkeypatch):
    """The engine answers while this is set."""
    monkeypatch.setattr(early_ping, "_PATIENCE_MS", 1)
    event = threading.Event()
    rig.engine.scripts["/_ping"] = lambda handler: event.wait(PATIENCE) and handler.wfile.write(ENGINES)
    yield event
    event.set()


@pytest.mark.parametrize(
    ("release", "api"), [("26.1.5+dfsg1", b"1.45"), ("27.5.1", b"1.47"), ("28.5.2", b"1.51"), ("dev", b"1.45")]
)
def test_the_cli_learns_of_a_daemon_that_is_starting_and_then_hears_the_daemon(rig, started, monkeypatch, release, api):
    (rig.folder / "dockerd").write_text(f"#!/bin/sh\necho 'Docker version {release}, build 411e817'\n")
    (rig.folder / "dockerd").chmod(0o755)
    monkeypatch.setenv("PATH", str(rig.folder))
    monkeypatch.setattr(api_versions, "_PATIENCE_SECONDS", PATIENCE)
    early = ping(rig)
    assert early.startswith(b"HTTP/1.1 200 ")
    assert {b"Ostype: linux", b"Api-Version: " + api} <= set(early.split(b"\r\n"))
    started.set()
    monkeypatch.setattr(early_ping, "_PATIENCE_MS", PATIENCE * 1000)
    assert ping(rig) == ENGINES


def test_a_daemon_that_has_answered_once_is_waited_for(rig, started, monkeypatch):
    started.set()
    with monkeypatch.context() as patient:
        patient.setattr(early_ping, "_PATIENCE_MS", PATIENCE * 1000)
        ping(rig)
    started.clear()
    threading.Timer(0.2, started.set).start()
    assert ping(rig) == ENGINES


def test_other_clients_wait_for_the_daemon(rig, started):
    threading.Timer(0.2, started.set).start()
    assert ping(rig, b"compose/v5.0.0") == ENGINES

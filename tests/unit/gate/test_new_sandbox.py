"""A new gate has its repo's writable paths only once the warden has shown them to it."""

import contextlib
import select
import tempfile
import time

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from support.gate import PATIENCE, Rig, read_to_end

PING = b"HEAD /_ping HTTP/1.1\r\nHost: d\r\nConnection: close\r\n\r\n"
LIST = b"GET /containers/json HTTP/1.1\r\nHost: d\r\nConnection: close\r\n\r\n"
ANSWERED = b"HTTP/1.1 204 "


@pytest.fixture(autouse=True)
def sign(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "GATE_HAS_FOLDERS", str(tmp_path / "has-folders"))
    return tmp_path / "has-folders"


@contextlib.contextmanager
def new_gate(seconds, **settings):
    with tempfile.TemporaryDirectory() as folder, Rig(folder, folders_deadline=time.monotonic() + seconds) as rig:
        rig.configure(**settings)
        yield rig


@pytest.mark.parametrize("folders", [{"writable_paths": ["/scratch"]}, {"homes": "rw"}])
def test_only_the_ping_is_answered_before_the_folders_come(sign, folders):
    with new_gate(3 * PATIENCE, **folders) as rig:
        held = rig.connect(LIST)
        assert rig.exchange(PING).startswith(ANSWERED)
        assert select.select([held], [], [], 0.2)[0] == []
        sign.touch()
        assert read_to_end(held).startswith(ANSWERED)


def test_a_repo_with_the_workspace_alone_waits_for_nothing():
    with new_gate(3 * PATIENCE) as rig:
        assert rig.exchange(LIST).startswith(ANSWERED)


def test_a_warden_that_is_down_holds_requests_up_only_until_the_deadline():
    with new_gate(0.1, writable_paths=["/scratch"]) as rig:
        assert rig.exchange(LIST).startswith(ANSWERED)

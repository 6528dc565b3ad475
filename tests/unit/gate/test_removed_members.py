import socket
import threading

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._gate import server, session
from ansible_collections.gpugate.host.plugins.module_utils._gate.relay import client
from support.gate import PATIENCE, Rig, read_to_end, read_until


@pytest.fixture
def rig(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(server, "_ROLL_CALL_SECONDS", 0.01)
    monkeypatch.setattr(client, "peer_uid", lambda _connection: 1001)
    with Rig(tmp_path_factory.mktemp("gate")) as rig:
        rig.configure(uids=[1001])
        yield rig


@pytest.mark.parametrize(
    ("line", "stays_attached"),
    [("GET /containers/c/logs", False), ("POST /exec/e/start", False), ("POST /containers/c/attach", True)],
)
def test_a_removed_members_stream_ends_and_a_containers_input_does_not(rig, line, stays_attached):
    was_cut, has_looked, input_ended = threading.Event(), threading.Event(), []

    def stream(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/vnd.docker.raw-stream\r\n\r\nfirst")
        was_cut.wait(PATIENCE)
        if stays_attached:
            handler.wfile.write(b"more than the buffers hold" * 100_000)
        try:
            handler.connection.settimeout(0.05 if stays_attached else PATIENCE)
            input_ended.append(handler.connection.recv(1) == b"")
        except socket.timeout:
            input_ended.append(False)
        has_looked.set()

    rig.engine.scripts[line.rpartition("/")[2]] = stream
    connection = rig.connect(f"{line} HTTP/1.1\r\nHost: docker\r\n\r\n".encode())
    read_until(connection, b"first")
    rig.configure(uids=[])
    assert read_to_end(connection) == b""
    was_cut.set()
    assert has_looked.wait(PATIENCE)
    assert input_ended == [not stays_attached]
    assert [entry["event"] for entry in rig.journal()] == ["expelled"]


def test_a_stranger_is_told_which_groups_lead_in(rig):
    rig.configure(uids=[], groups=["ml"])
    status, answer = rig.call("GET", "/_ping")
    assert (status, answer["message"].endswith("`users`, or to the group ml.")) == (403, True)


def test_a_roll_call_does_not_cut_off_a_strangers_refusal(rig, monkeypatch):
    refuse = session.Session._refuse

    def after_a_roll_call(self, refusal):
        self.expel_stranger(self._settings.current())
        refuse(self, refusal)

    monkeypatch.setattr(session.Session, "_refuse", after_a_roll_call)
    rig.configure(uids=[])
    assert rig.call("GET", "/_ping")[0] == 403


@pytest.mark.parametrize("damage", [None, "{", '{"format": 1, "uids": {"eve": 1001}}'])
def test_nobody_gets_in_while_the_members_are_unknown(rig, damage):
    assert rig.call("GET", "/_ping")[0] == 204
    (rig.folder / "members.json").unlink()
    if damage:
        (rig.folder / "members.json").write_text(damage)
    status, answer = rig.call("GET", "/_ping")
    assert (status, "members.json" in answer["message"]) == (403, True)

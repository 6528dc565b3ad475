"""What a container gets for /var/run/docker.sock, and who may start it."""

import json
import os
import socket
import threading

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._gate.main import relay_until_idle
from ansible_collections.gpugate.host.plugins.module_utils._gate.relay import client
from support.gate import http_response, read_to_end

BOBS = "/run/gpugate/relays/alpha/1001.sock"


@pytest.fixture
def as_bob(rig, monkeypatch):
    monkeypatch.setattr(client, "peer_uid", lambda _connection: 1001)
    rig.configure(docker_socket=True, uids=[1001])
    rig.engine.scripts["/create"] = http_response({"Id": "c1"}, 201)
    return rig


def create(rig, source):
    return rig.call("POST", "/containers/create", {"HostConfig": {"Binds": [f"{source}:/var/run/docker.sock:rw"]}})


@pytest.mark.parametrize(
    "source", ["/var/run/docker.sock", "/run//docker.sock", "/run/gpugate/alpha.sock", BOBS.replace("1001", "0")]
)
def test_any_spelling_of_the_socket_becomes_the_callers_own(as_bob, source):
    opened = []
    with as_bob.warden(open_relay=lambda repo, uid: opened.append((repo, uid))):
        assert create(as_bob, source)[0] == 201
    mount = {"Type": "bind", "Source": BOBS, "Target": "/var/run/docker.sock", "ReadOnly": True}
    assert json.loads(as_bob.engine.seen[-1].body)["HostConfig"] == {"Binds": [], "Mounts": [mount]}
    assert opened == [("alpha", 1001)]


@pytest.mark.parametrize("source", ["/run/gpugate/beta.sock", "/run/gpugate/engine/alpha.sock", "/run/gpugate/relays"])
def test_no_other_socket_is_given(as_bob, source):
    assert create(as_bob, source)[0] == 403


def test_it_is_refused_with_the_cure_unless_the_repo_has_it(rig):
    assert "`docker_socket: true`" in create(rig, "/var/run/docker.sock")[1]["message"]


@pytest.mark.parametrize(
    ("owner", "allowed", "status"), [(1001, True, 204), (1000, True, 403), (0, True, 403), (1001, False, 403)]
)
def test_only_its_member_starts_it_and_only_while_the_repo_has_it(as_bob, owner, allowed, status):
    mounts = [{"Type": "bind", "Source": BOBS.replace("1001", str(owner))}]
    as_bob.engine.scripts["/json"] = http_response({"Id": "c1", "Name": "/job", "HostConfig": {}, "Mounts": mounts})
    as_bob.configure(docker_socket=allowed, uids=[1001])
    assert as_bob.call("POST", "/containers/job/start")[0] == status


def test_the_relay_passes_on_a_half_close_and_leaves_when_it_is_idle(rig):
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as caller:
        listener.bind(str(rig.folder / "relay.sock"))
        listener.listen()
        caller.connect(str(rig.folder / "relay.sock"))
        relay = threading.Thread(target=relay_until_idle, args=(listener, rig.folder / "gate.sock", 0.01), daemon=True)
        relay.start()
        caller.sendall(b"POST /swarm/init HTTP/1.1\r\nHost: d\r\n\r\n")
        caller.shutdown(socket.SHUT_WR)
        assert b"403 Forbidden" in read_to_end(caller)
        relay.join(10)
    assert not relay.is_alive()
    assert rig.journal()[0]["uid"] == os.getuid()

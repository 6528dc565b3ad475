"""What crosses the gate's two sockets."""

import contextlib
import json
import os
import random
import socket
import tempfile
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._gate import checks, session
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.refusal import MAX_HEAD_BYTES, MAX_JSON_BYTES
from support.gate import PATIENCE, Rig, http_response, read_to_end, read_until, until

PING = b"GET /_ping HTTP/1.1\r\nHost: d\r\n\r\n"
LAST_PING = b"GET /_ping HTTP/1.1\r\nHost: d\r\nConnection: close\r\n\r\n"
SWARM = b"POST /swarm/init HTTP/1.1\r\nHost: d\r\n\r\n"
ATTACH = b"POST /containers/c/attach HTTP/1.1\r\nHost: d\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
SWITCHED = b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
RAW_STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: application/vnd.docker.raw-stream\r\n\r\n"
NO_CONTENT = b"HTTP/1.1 204 No Content\r\n\r\n"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
PAYLOAD = random.Random(1).randbytes(1_500_000)


@pytest.fixture(params=["splice", "no splice"])
def either_copy(request, monkeypatch):
    if request.param == "no splice":
        monkeypatch.delattr(os, "splice", raising=False)


def echo_after_eof(head):
    def script(handler):
        handler.wfile.write(head)
        handler.wfile.write(handler.rfile.read())

    return script


def refusal_in(response):
    head, _, body = response.partition(b"\r\n\r\n")
    message = json.loads(body)["message"]
    assert message.startswith("gpugate: ")
    return int(head.split()[1]), message


def test_one_connection_serves_many_requests_in_order(rig):
    listing = CHUNKED + b"1\r\n[\r\n1\r\n]\r\n0\r\n\r\n"
    sized_head = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
    rig.engine.scripts = {"/containers/json": listing, "/_ping": sized_head}
    requests = b"GET /containers/json HTTP/1.1\r\nHost: d\r\n\r\nHEAD /_ping HTTP/1.1\r\nHost: d\r\n\r\n" + SWARM

    response = rig.exchange(requests + PING)

    assert response.startswith(listing + sized_head + b"HTTP/1.1 403")
    assert [seen.line for seen in rig.engine.seen] == ["GET /containers/json", "HEAD /_ping"]


def test_the_engine_gets_only_the_gates_serialisation(rig):
    body = b'{ "\\u0063md": ["ls"], "Future": null, "PRIVILEGED": false }'
    rig.exchange(
        b"POST /v1.45/containers%2F%77eb/exec?future=0 HTTP/1.1\r\nHost: elsewhere\r\nX-HTTP-Method-Override: PUT\r\n"
        b"Upgrade: h2c\r\nUser-Agent: test\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
        + b"%x;note\r\n%b\r\n0\r\nTrailer: 1\r\n\r\n"
        % (len(body), body)
    )
    (seen,) = rig.engine.seen
    assert (seen.line, seen.body) == ("POST /v1.45/containers/web/exec", b'{"Cmd":["ls"]}')
    assert seen.headers == {
        "host": "docker",
        "user-agent": "test",
        "connection": "close",
        "content-type": "application/json",
        "content-length": "14",
    }


def test_an_http_1_0_client_is_known_to_the_engine_as_one(rig):
    rig.engine.scripts["/_ping"] = lambda handler: handler.wfile.write(http_response(handler.request_version))
    assert rig.exchange(b"GET /_ping HTTP/1.0\r\n\r\n").endswith(b'"HTTP/1.0"')


@pytest.mark.parametrize("head", [SWITCHED, RAW_STREAM])
def test_a_tunnel_carries_early_input_and_a_half_close(rig, either_copy, head):
    rig.engine.scripts["/attach"] = echo_after_eof(head)
    client = rig.connect(ATTACH + b"early")
    client.sendall(PAYLOAD)
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(client) == head + b"early" + PAYLOAD


def test_input_sent_just_before_closing_arrives(rig):
    rig.engine.scripts["/attach"] = lambda handler: handler.wfile.write(SWITCHED)
    with rig.connect(ATTACH) as client:
        read_until(client, SWITCHED)
        client.sendall(PAYLOAD)
    rig.settle()
    assert rig.engine.trailing == [PAYLOAD]


@pytest.mark.parametrize(
    "response",
    [
        http_response({}, 404),
        b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Type: application/vnd.docker.raw-stream\r\nContent-Length: 0\r\n\r\n",
    ],
)
def test_asking_for_an_upgrade_opens_no_tunnel(rig, response):
    rig.engine.scripts["/attach"] = response
    assert rig.exchange(ATTACH + SWARM).startswith(response + b"HTTP/1.1 403")
    assert len(rig.engine.seen) == 1


@pytest.mark.parametrize("response", [SWITCHED, RAW_STREAM])
def test_only_attaching_routes_can_become_tunnels(rig, response):
    rig.engine.scripts["/_ping"] = lambda handler: handler.wfile.write(response)
    rig.exchange(b"GET /_ping HTTP/1.1\r\nHost: d\r\nUpgrade: tcp\r\n\r\n" + SWARM)
    rig.settle()
    assert rig.engine.trailing == [b""]


def in_chunks(data, size):
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces) + b"0\r\n\r\n"


@pytest.mark.parametrize(
    ("payload", "chunk_size"),
    [(b"", None), (b"tar", None), (PAYLOAD, None), (b"", 1), (PAYLOAD[:999], 7), (PAYLOAD, 32768), (PAYLOAD, 10**7)],
    ids=lambda value: len(value) if isinstance(value, bytes) else value,
)
def test_an_upload_arrives_whole_and_nothing_rides_behind_it(rig, either_copy, payload, chunk_size):
    framed = b"Content-Length: %d\r\n\r\n%b" % (len(payload), payload)
    if chunk_size:
        framed = b"Transfer-Encoding: chunked\r\n\r\n" + in_chunks(payload, chunk_size)
    assert rig.exchange(b"POST /images/load HTTP/1.1\r\nHost: d\r\n" + framed + SWARM) == NO_CONTENT
    rig.settle()
    assert [seen.body for seen in rig.engine.seen] == [payload]
    assert rig.engine.trailing == [b""]


CHUNKED_UPLOAD = b"POST /images/load HTTP/1.1\r\nHost: d\r\nTransfer-Encoding: chunked\r\n\r\n"


@given(st.lists(st.tuples(st.binary(min_size=1, max_size=40), st.sampled_from([b"%x", b"%X", b"0%x", b"%x;a=b"]))))
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_chunks_in_any_notation_give_the_same_upload(rig, chunks):
    framed = b"".join(notation % len(data) + b"\r\n%b\r\n" % data for data, notation in chunks)
    client = rig.connect(CHUNKED_UPLOAD)
    for byte in framed + b"0\r\nTrailer: 1\r\n\r\n":
        client.send(bytes([byte]))
    assert read_to_end(client) == NO_CONTENT
    assert rig.engine.seen[-1].body == b"".join(data for data, _notation in chunks)


@pytest.mark.parametrize(
    ("chunks", "ended"),
    [
        (b"3\r\ntar\r\nzz\r\n", False),
        (b"3\r\ntarXX0\r\n\r\n", False),
        (b"3\r\ntar\n0\r\n\r\n", False),
        (b"ffff\r\ntar", True),
        (b"3\r\ntar\r\n", True),
    ],
)
def test_a_broken_upload_never_looks_complete(rig, chunks, ended):
    client = rig.connect(CHUNKED_UPLOAD + chunks)
    if ended:
        client.shutdown(socket.SHUT_WR)
    assert refusal_in(read_to_end(client))[0] == 502
    assert rig.engine.seen == []


@pytest.mark.parametrize("path", [b"/images/load", b"/networks/create"])
def test_a_client_that_waits_for_100_continue_gets_it(rig, path):
    client = rig.connect(b"POST %b HTTP/1.1\r\nHost: d\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n" % path)
    read_until(client, b"100 Continue\r\n\r\n")
    client.sendall(b"{}")
    read_until(client, NO_CONTENT)
    assert rig.engine.seen[0].body == b"{}"


def test_a_download_arrives_whole(rig, either_copy):
    rig.engine.scripts["/export"] = response = CHUNKED + in_chunks(PAYLOAD, 32768)
    assert rig.exchange(b"GET /containers/c/export HTTP/1.1\r\nHost: d\r\n\r\n") == response


@pytest.mark.parametrize("line", [b"POST /containers/c/wait", b"POST /containers/c/stop"])
@pytest.mark.parametrize("how", [socket.SHUT_WR, socket.SHUT_RDWR])
def test_headers_come_early_and_leaving_cancels(rig, line, how):
    cancelled = threading.Event()

    def wait_for_cancellation(handler):
        handler.wfile.write(CHUNKED)
        handler.rfile.read()
        cancelled.set()

    rig.engine.scripts[line.rpartition(b"/")[2].decode()] = wait_for_cancellation
    client = rig.connect(line + b" HTTP/1.1\r\nHost: d\r\n\r\n")
    read_until(client, CHUNKED)
    assert not cancelled.is_set()
    client.shutdown(how)
    assert cancelled.wait(PATIENCE)


def test_only_an_unfinished_request_times_out(rig, monkeypatch):
    monkeypatch.setattr(session, "MAX_REQUEST_SECONDS", 0.2)
    rig.engine.scripts["/attach"] = echo_after_eof(SWITCHED)
    idle, quiet = rig.connect(), rig.connect(ATTACH)

    assert refusal_in(rig.exchange(b"GET /_ping HT"))[0] == 408
    assert refusal_in(rig.exchange(b"POST /auth HTTP/1.1\r\nHost: d\r\nContent-Length: 9\r\n\r\n{"))[0] == 408

    idle.sendall(LAST_PING)
    assert read_to_end(idle) == NO_CONTENT
    quiet.sendall(b"still here")
    quiet.shutdown(socket.SHUT_WR)
    assert read_to_end(quiet) == SWITCHED + b"still here"


def head_of(size):
    return LAST_PING[:-2] + b"X: " + b"x" * (size - len(LAST_PING) - 5) + b"\r\n\r\n"


def login_of(size):
    return b'{"auth":"' + b"x" * (size - 11) + b'"}'


AUTH = b"POST /auth HTTP/1.1\r\nHost: d\r\nConnection: close\r\n"


@pytest.mark.parametrize(
    ("request_of", "limit", "status"),
    [
        (head_of, MAX_HEAD_BYTES, 431),
        (lambda size: AUTH + b"Content-Length: %d\r\n\r\n%b" % (size, login_of(size)), MAX_JSON_BYTES, 413),
        (
            lambda size: AUTH + b"Transfer-Encoding: chunked\r\n\r\n" + in_chunks(login_of(size), 9000),
            MAX_JSON_BYTES,
            413,
        ),
    ],
    ids=["head", "sized body", "chunked body"],
)
def test_size_limits_are_exact(rig, request_of, limit, status):
    assert rig.exchange(request_of(limit)) == NO_CONTENT
    refused_with, message = refusal_in(rig.exchange(request_of(limit + 1)))
    assert refused_with == status
    assert f"{limit // 1024} KiB" in message


@pytest.mark.parametrize(
    "raw",
    [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"\x16\x03\x01\x02\x00",
        AUTH + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        AUTH + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{} ",
        AUTH + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        AUTH + b"X-Registry-Auth : hunter2\r\n\r\n",
        b"POST /images/load HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"GET http://me:hunter2@d/_ping HTTP/1.1\r\nHost: d\r\n\r\n",
    ],
)
def test_malformed_http_is_refused_without_being_quoted(rig, raw):
    assert refusal_in(rig.exchange(raw))[0] == 400
    assert rig.engine.seen == []
    assert "hunter2" not in str(rig.journal())


def test_a_refused_head_request_has_no_body(rig):
    assert rig.exchange(b"HEAD /swarm HTTP/1.1\r\nHost: d\r\n\r\n").endswith(b"\r\n\r\n")


def test_connections_over_the_limit_are_refused_and_the_rest_carry_on():
    with tempfile.TemporaryDirectory() as folder, Rig(folder, most_connections=2) as rig:
        held = [rig.connect(), rig.connect()]
        status, message = refusal_in(rig.exchange(PING))
        assert status == 429
        assert "2 connections" in message
        held[0].sendall(LAST_PING)
        assert read_to_end(held[0]) == NO_CONTENT


def test_streams_leave_room_for_other_requests_and_give_their_place_back():
    with tempfile.TemporaryDirectory() as folder, Rig(folder, most_streams=1) as rig:
        rig.engine.scripts["/attach"] = echo_after_eof(SWITCHED)
        # It may become a tunnel and does not, so it is over though its connection stays.
        detached = rig.connect(b"POST /exec/e/start HTTP/1.1\r\nHost: d\r\n\r\n")
        read_until(detached, NO_CONTENT)
        detached.sendall(ATTACH)
        read_until(detached, SWITCHED)
        for line in ("GET /events", "POST /containers/c/wait", "POST /containers/c/attach", "POST /images/load"):
            status, answer = rig.call(*line.split())
            assert (status, "1 streams and waits" in answer["message"]) == (429, True)
        for line in (
            "GET /containers/json",
            "POST /containers/c/stop",
            "POST /containers/c/kill",
            "DELETE /containers/c",
        ):
            assert rig.call(*line.split())[0] == 204


def test_the_connection_that_has_been_idle_longest_makes_room():
    with tempfile.TemporaryDirectory() as folder, Rig(folder, most_connections=2) as rig:
        held = []
        for count in (1, 2):
            held.append(rig.connect(PING))
            read_until(held[-1], NO_CONTENT)
            until(lambda count=count: sum(bool(s.idle_since) for s in list(rig.server._sessions.values())) == count)
        assert rig.exchange(LAST_PING) == NO_CONTENT
        assert read_to_end(held[0]) == b""
        held[1].sendall(LAST_PING)
        assert read_to_end(held[1]) == NO_CONTENT


@pytest.mark.parametrize(
    "line",
    [
        "POST /containers/create?name=%s",
        "POST /containers/c/rename?name=%s",
        "POST /containers/c/restart?t=%s",
        "POST /containers/c/restart?signal=%s",
        "DELETE /volumes/%s",
    ],
)
def test_what_goes_on_record_has_a_longest_length(rig, line):
    status, answer = rig.call(*(line % ("n" * 256)).split())
    assert (status, "at most 255" in answer["message"], rig.engine.seen) == (400, True, [])
    assert rig.call(*(line % ("n" * 255)).split())[0] == 204


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET /containers/hung/json HTTP/1.1\r\nHost: docker\r\n\r\n",
        b"POST /containers/hung/start HTTP/1.1\r\nHost: docker\r\n\r\n",
        b"POST /images/load HTTP/1.1\r\nHost: docker\r\nContent-Length: 99999999\r\n\r\n" + bytes(1 << 23),
    ],
    ids=["inspect", "start", "upload"],
)
def test_a_client_that_gives_up_on_a_hung_daemon_frees_its_slot(request_bytes):
    hung = socket.socket(socket.AF_UNIX)
    with tempfile.TemporaryDirectory() as folder, Rig(folder, most_connections=1) as rig, hung:
        hung.bind(f"{folder}/hung.sock")
        hung.listen()
        rig.configure(engine_socket=f"{folder}/hung.sock")
        with rig.connect() as impatient, contextlib.suppress(socket.timeout):
            impatient.settimeout(0.1)
            impatient.sendall(request_bytes)
        with hung.accept()[0]:
            rig.configure()
            assert rig.exchange(LAST_PING) == NO_CONTENT


@pytest.mark.parametrize("path", ["/info", "/events", "/volumes"])
def test_a_daemon_that_is_down_or_hangs_up_is_named(rig, path):
    rig.engine.scripts[path] = lambda handler: None
    for address in ("engine.sock", "absent.sock"):
        rig.configure(engine_socket=str(rig.folder / address))
        status, document = rig.call("GET", path)
        assert status == 502
        assert "daemon did not answer" in document["message"]


def test_an_idle_connection_survives_a_daemon_restart(rig):
    gone = threading.Event()

    def answer_and_go(handler):
        handler.wfile.write(NO_CONTENT)
        handler.connection.shutdown(socket.SHUT_RDWR)
        gone.set()

    rig.engine.scripts["/_ping"] = answer_and_go
    client = rig.connect(PING)
    read_until(client, NO_CONTENT)
    assert gone.wait(PATIENCE)
    client.sendall(LAST_PING)
    assert read_to_end(client) == NO_CONTENT


def test_a_fault_in_the_gate_forwards_nothing_and_logs_no_values(rig, monkeypatch):
    def fail(_route, body):
        raise KeyError(body)

    monkeypatch.setattr(checks, "judge_body", fail)
    assert rig.call("POST", "/auth", {"password": "hunter2"})[0] == 500
    assert rig.engine.seen == []
    (line,) = rig.journal()
    assert line["message"] == "KeyError"
    assert "hunter2" not in str(line)


def test_retiring_closes_idle_connections_and_keeps_streams(rig, monkeypatch):
    monkeypatch.setattr(session, "_RETIRING_GRACE_MS", 10)
    rig.engine.scripts["/attach"] = echo_after_eof(SWITCHED)
    idle, attached = rig.connect(PING), rig.connect(ATTACH)
    read_until(idle, NO_CONTENT)
    read_until(attached, SWITCHED)

    rig.server.retire()

    assert read_to_end(idle) == b""
    assert rig.serving.is_alive()
    attached.sendall(b"after")
    attached.shutdown(socket.SHUT_WR)
    assert read_to_end(attached) == b"after"


def test_a_retiring_gate_serves_one_last_request_on_a_connection(rig):
    client = rig.connect(PING)
    read_until(client, NO_CONTENT)
    rig.server.retire()
    client.sendall(PING)
    assert read_to_end(client) == NO_CONTENT
    assert rig.engine.seen[1].headers["connection"] == "close"

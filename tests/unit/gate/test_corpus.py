"""Requests recorded from real clients, and some composed ones, each sent through a real gate. Model-labelled."""

import json

import pytest

from support.corpus import corpus, file_coverage_under
from support.gate import WORKSPACE, http_response, read_until

RECORDS = [json.loads(line) for line in corpus("requests.jsonl").read_text(encoding="utf-8").splitlines()]


@pytest.fixture(autouse=True)
def _leave_out_of_the_coverage():
    file_coverage_under("corpus")


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["id"])
def test_verdict(rig, record):
    rig.grant(*record["grants"])
    rig.engine.scripts["/containers/json"] = http_response([])
    rig.engine.scripts["/json"] = http_response({"Id": "c1", "HostConfig": {}, "NetworkSettings": {}})
    body = (record["body"] or "").replace(WORKSPACE, str(rig.workspace)).encode()
    head = f"{record['method']} {record['path']} HTTP/1.1\r\nHost: docker\r\nContent-Length: {len(body)}\r\n\r\n"

    status = read_until(rig.connect(head.encode() + body), b"\r\n").split()[1]

    if record["expect"] == "allow":
        assert status.startswith(b"2"), rig.journal()
        assert rig.engine.seen[-1].line.startswith(record["method"])
    else:
        assert status.startswith(b"4")
        assert rig.engine.seen == []
        assert [line["event"] for line in rig.journal()] == ["refused"]

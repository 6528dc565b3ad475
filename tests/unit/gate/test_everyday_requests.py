"""Requests in the shapes that clients send, written from the API's reference, each through a real gate."""

import json

import pytest

from support.gate import http_response, read_until

GPU = "nvidia.com/gpu=0"
# Go clients send every field, with its zero value.
ZEROS = {
    **dict.fromkeys(("Privileged", "PublishAllPorts", "OomKillDisable"), False),
    **dict.fromkeys(("PidMode", "UsernsMode", "CgroupParent", "VolumeDriver", "Isolation"), ""),
    **dict.fromkeys(("Binds", "CapAdd", "SecurityOpt", "MaskedPaths", "DeviceRequests", "DeviceCgroupRules"), None),
    **dict.fromkeys(("CpuRealtimeRuntime", "OomScoreAdj", "Memory"), 0),
    "Devices": [],
    "PortBindings": {},
    "LogConfig": {"Type": "", "Config": {}},
    "RestartPolicy": {"Name": "no", "MaximumRetryCount": 0},
    "NetworkMode": "default",
}


def creation(**host_config):
    return "POST /v1.45/containers/create?name=job", {
        "Image": "trainer:1",
        "Cmd": ["echo", '"Privileged": true'],
        "Labels": {"note": "/dev/nvidia0"},
        "HostConfig": {**ZEROS, **host_config},
        "NetworkingConfig": {"EndpointsConfig": {"default": {"Aliases": ["job"], "IPAMConfig": None}}},
    }


def send(rig, line, document=None):
    rig.grant(GPU)
    rig.engine.scripts["/json"] = http_response({"Id": "c1", "HostConfig": {}, "NetworkSettings": {}})
    body = b"" if document is None else json.dumps(document).encode()
    head = f"{line} HTTP/1.1\r\nHost: docker\r\nContent-Length: {len(body)}\r\n\r\n"
    return int(read_until(rig.connect(head.encode() + body), b"\r\n").split()[1])


@pytest.mark.parametrize(
    ("line", "document"),
    [
        creation(),
        creation(DeviceRequests=[{"Driver": "cdi", "Count": 0, "DeviceIDs": [GPU], "Capabilities": None}]),
        ("POST /v1.45/containers/job/exec", {"Cmd": ["sh"], "Tty": True, "Privileged": False, "User": "1000"}),
        ("POST /v1.45/exec/e1/start", {"Detach": True, "Tty": False}),
        ("POST /v1.45/containers/job/update", {"Memory": 2**30, "Devices": None, "RestartPolicy": {"Name": "always"}}),
        ("POST /v1.45/volumes/create", {"Name": "cache", "Driver": "local", "Labels": {"a": "b"}}),
        ("POST /v1.45/networks/create", {"Name": "back", "Driver": "bridge", "IPAM": {"Driver": "default"}}),
        ("POST /v1.45/networks/back/connect", {"Container": "job", "EndpointConfig": {"Aliases": ["db"]}}),
        *(
            (line, None)
            for line in (
                "HEAD /_ping",
                "GET /containers/json?all=1&limit=5&size=1&filters=%7B%7D",
                "GET /v1.45/containers/job/logs?stdout=1&stderr=1&follow=1&tail=20&timestamps=1&since=0",
                "GET /v1.45/containers/job/stats?stream=0",
                "GET /v1.45/containers/job/archive?path=%2Fout",
                "GET /v1.45/events?since=1&until=2",
                "GET /v1.45/images/get?names=trainer%3A1",
                "PUT /v1.45/containers/job/archive?path=%2Fin&noOverwriteDirNonDir=true",
                "POST /v1.45/containers/job/start",
                "POST /v1.45/containers/job/wait?condition=next-exit",
                "POST /v1.45/containers/job/stop?t=5",
                "POST /v1.45/commit?container=job&repo=trainer&tag=2&pause=1",
                "POST /v1.45/images/trainer:1/tag?repo=trainer&tag=best",
                "POST /v1.45/images/create?fromImage=trainer&tag=1",
                "POST /v1.45/images/load?quiet=1",
                "POST /v1.45/build?t=trainer&dockerfile=Dockerfile&rm=1&networkmode=default&cgroupparent=",
                "DELETE /v1.45/containers/job?force=1&v=1",
            )
        ),
    ],
)
def test_everyday_work_reaches_the_engine(rig, line, document):
    assert 200 <= send(rig, line, document) < 300, rig.journal()
    method, target = line.split()
    assert rig.engine.seen[-1].line.startswith(method)
    assert target.partition("?")[0].rpartition("/")[2] in rig.engine.seen[-1].line


@pytest.mark.parametrize(
    ("line", "document"),
    [
        creation(DeviceRequests=[{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=1"]}]),
        creation(DeviceRequests=[{"Driver": "nvidia", "Count": 1, "Capabilities": [["gpu"]]}]),
        creation(Devices=[{"PathOnHost": "/dev/dri", "PathInContainer": "/dev/dri", "CgroupPermissions": "rwm"}]),
        creation(Binds=["/:/host"]),
        creation(Privileged=True),
        ("POST /v1.45/containers/job/exec", {"Cmd": ["sh"], "Privileged": True}),
        ("POST /v1.45/volumes/create", {"Name": "root", "DriverOpts": {"o": "bind", "device": "/"}}),
        ("POST /v1.45/services/create", {}),
    ],
)
def test_a_refusal_is_recorded_and_the_engine_hears_nothing(rig, line, document):
    assert 400 <= send(rig, line, document) < 500
    assert rig.engine.seen == []
    assert [entry["event"] for entry in rig.journal()] == ["refused"]

"""Feed mutated requests to a real gate, and check what reaches a scripted engine.

Usage: python tests/fuzz/fuzz_gate.py [SECONDS [SEED]]

The gate must answer every input with no fault of its own, forward only routes on its allow-list, and forward no
container that an independent model of the engine would let out of the repo. Every second stretch of inputs meets a repo
that translates stock flags and has homes, shared ports and the Docker socket.
"""

import collections
import contextlib
import json
import os
import random
import socket
import sys
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(PROJECT / "collections"), str(PROJECT / "tests")]

from ansible_collections.gpugate.host.plugins.module_utils._gate.policy import folders  # noqa: E402
from support.engine_model import breaches  # noqa: E402
from support.gate import Rig, http_response, read_to_end  # noqa: E402
from support.status import inventory  # noqa: E402
from support.stock import GPUS, NAMES, UUIDS, gpus, nodes  # noqa: E402

GRANTED = "nvidia.com/gpu=0"
GRANTS = {GRANTED, "nvidia.com/gpu=3:1", "example.org/rocm=gpu1", "rediacc.io/dri=renderD150"}
GENEROUS = {"translates": True, "docker_socket": True, "homes": "rw", "shared_ports": [[1024, 9999]]}
STRETCH = 200
CLOSED_ROUTES = ("/swarm", "/services", "/plugins", "/debug", "/secrets")
FRAGMENTS = [
    *(b"\r\n", b"\n", b" ", b"\0", b"\xff", b"%2F", b"%2e%2e", b"%00", b"/../", b"//", b";", b"?", b"&", b"#", b":"),
    *(b"Content-Length: 0\r\n", b"Transfer-Encoding: chunked\r\n", b"Upgrade: h2c\r\n", b"Expect: 100-continue\r\n"),
    *(b"{", b"}", b"[", b"]", b",", b'"', b"null", b"true", b"-1", b"1e999", b"NaN", b"[" * 2000, b"9" * 5000),
    *(b"\\u0000", b"\\ud800", b"\\u017f", "\u017f".encode(), "\u212a".encode(), b"host", b"gpugate-bind"),
    *(b'"privileged":true,', b'"HostConfig":{"Binds":["/:/h"]},', b'"Type":"bind",', b'"Source":"/dev",'),
]
ODD_VALUES = [None, True, False, 0, -1, 1.5, "", "host", "/", "/dev:/d", [], [None], [[]], ["ALL"], {}, {"": None}]
ODD_VALUES += [
    2,
    "all",
    "1",
    "0,1",
    "3:0",
    "nvidia",
    "amd",
    "cdi",
    "/dev/kfd",
    "/dev/dri/renderD140",
    *UUIDS,
    *NAMES[::3],
]
ODD_VALUES += [f"/run/gpugate/{path}.sock:/s" for path in ("beta", "engine/alpha", "relays/alpha/7", "relays/beta/0")]


def seeds(workspace):
    homes = workspace.parent / "home"
    host_configs = [
        {"DeviceRequests": [{"Driver": "cdi", "Count": 0, "DeviceIDs": [GRANTED], "Capabilities": None}]},
        {"Devices": [{"PathOnHost": GRANTED, "PathInContainer": GRANTED, "CgroupPermissions": "rwm"}]},
        {"Binds": [f"{workspace}:/w:ro", "/data/sets/a:/a", "named:/n"], "Tmpfs": {"/t": "size=1m"}},
        {"Mounts": [{"Type": "bind", "Source": "/data/sets/b", "Target": "/b", "BindOptions": {"Propagation": ""}}]},
        {"Mounts": [{"Type": "volume", "Source": "v", "VolumeOptions": {"DriverConfig": {"Options": {}}}}]},
        {"PortBindings": {"80/tcp": [{"HostIp": "127.0.0.1", "HostPort": "8001"}]}, "NetworkMode": "bridge"},
        {"Privileged": False, "CapAdd": ["IPC_LOCK"], "PidMode": "", "Runtime": "runc", "MaskedPaths": None},
        {"SecurityOpt": ["no-new-privileges"], "Ulimits": [{"Name": "memlock"}], "OomScoreAdj": 0, "Sysctls": {}},
        *(gpus(-1), gpus(2, driver="nvidia"), gpus(0, "0", "MIG-b"), gpus(0, GRANTED, driver="cdi")),
        *(nodes("/dev/kfd", "/dev/dri"), nodes("/dev/dri/renderD141", "/dev/nvidia0", "/dev/nvidiactl")),
        {"NetworkMode": "host", "SecurityOpt": ["seccomp=unconfined"], "PortBindings": {"81": [{"HostPort": "81"}]}},
        {"PublishAllPorts": True, "PortBindings": {"80/tcp": [{"HostPort": "5000"}], "53/udp": None}},
        {"Binds": ["/var/run/docker.sock:/s", "/etc/passwd:/p"]},
        {"Mounts": [{"Type": "bind", "Source": "/run/gpugate/alpha.sock", "Target": "/s"}]},
        *({"Binds": [f"{homes}/{path}:/h"]} for path in ("own", "own/to-other", "own/../other")),
    ]
    runtime = {"Image": "i", "Env": ["NVIDIA_VISIBLE_DEVICES=0,3:1"], "HostConfig": {"Runtime": "nvidia"}}
    return [
        (b"POST /v1.45/containers/create", runtime),
        *((b"POST /v1.41/containers/create?name=c", {"Image": "i", "HostConfig": each}) for each in host_configs),
        (b"POST /v1.45/containers/c/exec", {"Cmd": ["ls"], "Privileged": False}),
        (b"POST /v1.45/volumes/create", {"Name": "v", "DriverOpts": {}}),
        (b"POST /networks/create", {"Name": "n", "IPAM": {"Config": [{"Subnet": "10.0.0.0/24"}]}, "Options": {}}),
        (b"POST /v1.45/build?t=a%3Ab&networkmode=default", "an archive"),
        (b"POST /v1.45/containers/c/start", None),
        (b"POST /v1.45/containers/c/attach?stream=1", None),
        (b"GET /v1.45/images/team/i:1/history", None),
        (b"DELETE /v1.45/containers/c?force=1", None),
        (b"DELETE /v1.45/plugins/p", None),
        (b"POST /v1.45/swarm/init", {}),
    ]


def with_odd_value(value, rng):
    if not value or not isinstance(value, (dict, list)) or rng.random() < 0.15:
        return rng.choice(ODD_VALUES)
    copy = value.copy()
    place = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[place] = with_odd_value(copy[place], rng)
    return copy


def with_odd_bytes(data, rng):
    start = rng.randrange(len(data) + 1)
    piece = data[start : start + rng.randrange(1, 24)]
    replacement = rng.choice([rng.choice(FRAGMENTS) + piece, rng.choice(FRAGMENTS), piece * 2, piece.swapcase(), b""])
    return data[:start] + replacement + data[start + len(piece) :]


def mutated_request(seed, rng):
    line, document = seed
    layer = rng.choice(["value", "value", "body", "body", "line", "wire", "none"])
    document = with_odd_value(document, rng) if layer == "value" else document
    body = b"" if document is None else json.dumps(document).encode()
    body = with_odd_bytes(body, rng) if layer == "body" else body
    line = with_odd_bytes(line, rng) if layer == "line" else line
    framed = b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    if not body and rng.random() < 0.7:
        framed = b"\r\n"
    if body and rng.random() < 0.3:
        framed = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    request = line + b" HTTP/1.1\r\nHost: d\r\n" + framed
    return with_odd_bytes(request, rng) if layer == "wire" else request


def furnish(rig):
    """Give the host cards of every kind, the caller's home, and another member's."""
    own, other = (rig.folder / "home" / name for name in ("own", "other"))
    own.mkdir(parents=True)
    other.mkdir()
    (own / "to-other").symlink_to(other)
    roots = {
        str(home): folders.RootFacts("0", listed_as=str(home), is_writable=True, owner=uid)
        for home, uid in ((own, os.getuid()), (other, os.getuid() + 1))
    }
    folders.ROOTS_FILE.write(rig.folder / "bind-roots.json", folders.BindRoots(roots))
    (rig.folder / "inventory.json").write_text(json.dumps(inventory(*GPUS)))
    rig.grant(*GRANTS)
    rig.engine.scripts["/json"] = http_response({"Id": "c", "HostConfig": {}, "NetworkSettings": {}})


def faults(rig, response, is_generous):
    allowed = (
        {"translates": True, "socket_uid": os.getuid(), "home": str(rig.folder / "home/own")} if is_generous else {}
    )
    if b"HTTP/1.1 500 " in response:
        yield f"the gate failed: {rig.journal()[-1]}"
    while rig.engine.seen:
        seen = rig.engine.seen.pop()
        method, _, target = seen.line.partition(" ")
        path = target.partition("?")[0]
        route = "/" + path.split("/", 2)[2] if path.startswith("/v1.") else path
        builds_on_host = "networkmode=host&" in target + "&" and not is_generous
        if (method != "GET" and route.startswith(CLOSED_ROUTES)) or builds_on_host:
            yield f"it forwarded {seen.line}"
        if route == "/containers/create":
            yield from breaches(seen.body, GRANTS, str(rig.workspace), ["/data/sets"], **allowed)
    while rig.engine.trailing:
        if unjudged := rig.engine.trailing.pop():
            yield f"it forwarded {unjudged!r} unjudged"


def fuzz(seconds, seed):
    rng = random.Random(seed)
    statuses = collections.Counter()
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder, Rig(folder) as rig:
        furnish(rig)
        pool, is_generous = seeds(rig.workspace), False
        while time.monotonic() < deadline:
            if sum(statuses.values()) % STRETCH == 0:
                is_generous = not is_generous
                rig.configure(cuda_check="off", **(GENEROUS if is_generous else {}))
            raw = b"".join(mutated_request(rng.choice(pool), rng) for _ in range(rng.choice([1, 1, 2])))
            with rig.connect() as connection:
                with contextlib.suppress(BrokenPipeError):
                    connection.sendall(raw)
                connection.shutdown(socket.SHUT_WR)
                response = read_to_end(connection)
            statuses[response[9:12].decode() or "none"] += 1
            if found := list(faults(rig, response, is_generous)):
                sys.exit(f"seed {seed}: {found}\n{raw!r}")
    print(f"seed {seed}: {sum(statuses.values())} inputs, no fault. First statuses: {dict(sorted(statuses.items()))}")


if __name__ == "__main__":
    fuzz(float(sys.argv[1]) if sys.argv[1:] else 60, int(sys.argv[2]) if sys.argv[2:] else random.randrange(10**6))

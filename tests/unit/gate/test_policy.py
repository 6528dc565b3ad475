"""The verdicts, with no sockets."""

import contextlib
import json
import re
from unittest.mock import Mock
from urllib.parse import parse_qsl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._access.admission import Admission
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.calls import judge_body, judge_head
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.containers import judge_creation
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.folders import reserved_volume
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.refusal import MAX_JSON_DEPTH, Refusal
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.routes import ROUTES
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.schema import decode, encode
from support.engine_model import breaches
from support.gate import WORKSPACE, gate_settings

GPU, MIG = "nvidia.com/gpu=0", "nvidia.com/gpu=1:0"
ADMISSION = Admission("alpha", frozenset({GPU, MIG}))
LINKS = {
    f"{WORKSPACE}/latest": "runs/7",
    f"{WORKSPACE}/dataset": "/data/sets/cats",
    f"{WORKSPACE}/escape": "../../beta/workspace",
    f"{WORKSPACE}/loop": "loop",
}


def head(line, headers=()):
    method, target = line.encode("latin-1").split(b" ")
    return judge_head(method, target, headers)


def create_raw(body, path="/v1.45/containers/create", **changes):
    settings = gate_settings(**changes)
    return judge_creation(head(f"POST {path}"), body, settings, lambda: ADMISSION, LINKS.get)


def create(host_config, **options):
    return create_raw(json.dumps({"Image": "i", "HostConfig": host_config}).encode(), **options)


def forwarded(host_config):
    return create(host_config).document["HostConfig"]


def refusal(function, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        function(*arguments, **options)
    assert 400 <= caught.value.status < 500
    return str(caught.value)


def cdi(*names, **more):
    return {"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": list(names), **more}]}


def device(on_host, in_container):
    return {"Devices": [{"PathOnHost": on_host, "PathInContainer": in_container, "CgroupPermissions": "rwm"}]}


def mount(**fields):
    return {"Mounts": [{"Target": "/t", **fields}]}


def publish(port, address=""):
    return {"PortBindings": {"80/tcp": [{"HostIp": address, "HostPort": port}]}}


@pytest.mark.parametrize(
    ("asked", "name"),
    [
        (cdi(GPU, Count=0, Capabilities=None, Options=None), GPU),
        (cdi(GPU, GPU, Capabilities=[], Options={}), GPU),
        (device(GPU, GPU), GPU),
        (device(GPU, ""), GPU),
        (device("nvidia.com/gpu=1", "0"), MIG),
        ({**cdi(GPU), **device(GPU, GPU)}, GPU),
    ],
)
def test_a_granted_name_becomes_one_cdi_request(asked, name):
    assert forwarded(asked) == cdi(name)


@pytest.mark.parametrize("name", ["nvidia.com/gpu=1", "nvidia.com/gpu=all", "NVIDIA.com/gpu=0"])
def test_a_missing_grant_is_named(name):
    for asked in (cdi(GPU, name), device(name, name)):
        assert f"no grant for {name}" in refusal(create, asked)


@pytest.mark.parametrize(
    "asked",
    [
        {"DeviceRequests": [{"Count": -1, "Capabilities": [["gpu"]]}]},
        cdi(GPU, Capabilities=[["gpu"]]),
        cdi(GPU, Capabilities=[None]),
        cdi(GPU, Count=1),
        cdi(GPU, Options={"a": ""}),
        cdi(GPU, Driver="CDI"),
        cdi("0"),
        device("/dev/kfd", "/dev/kfd"),
        device(GPU, "/dev/card"),
        {"Runtime": "nvidia"},
        {"Runtime": "io.containerd.runc.v2"},
        {"Privileged": True},
        {"DeviceCgroupRules": ["c 195:* rwm"]},
        {"Binds": ["/dev/dri:/dev/dri"]},
        mount(Type="bind", Source="//dev/./nvidia0"),
    ],
)
def test_other_ways_to_hardware_are_refused_with_the_right_spelling(asked):
    message = refusal(create, asked)
    assert f"--device {GPU}" in message
    assert f"devices: [{GPU}]" in message


@pytest.mark.parametrize(
    "asked",
    [
        {"ShmSize": 2**34, "IpcMode": "host", "GroupAdd": ["video"], "Init": False},
        {"Ulimits": [{"Name": "memlock", "Soft": -1, "Hard": -1}], "MemorySwappiness": 0, "OomScoreAdj": 500},
        {"CapAdd": ["chown", "CAP_SYS_PTRACE"], "CapDrop": ["ALL"], "SecurityOpt": ["no-new-privileges:true"]},
        {"PidMode": "container:a", "NetworkMode": "container:a", "VolumesFrom": ["a:ro"]},
        {"Sysctls": {"net.core.somaxconn": "1024", "kernel.shmmax": "1"}, "Tmpfs": {"/a": "", "/b": "rw,size=50%"}},
        {"Binds": ["named:/n:nocopy", "/anonymous"], "LogConfig": {"Type": "local", "Config": {"max-size": "1m"}}},
        mount(Type="volume", Source="v", VolumeOptions={"Subpath": "a"}),
        mount(Type="tmpfs", TmpfsOptions={"SizeBytes": 1, "Options": [["exec"]]}),
    ],
)
def test_what_ml_work_needs_passes_unchanged(asked):
    assert forwarded(asked) == asked


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *((mode, "host") for mode in ("NetworkMode", "PidMode", "UTSMode", "UsernsMode", "CgroupnsMode")),
        *(("CapAdd", value) for value in (["ALL"], "SYS_ADMIN", ["SYS_NICE"], ["KILL\n"], ["\u017fYS_PTRACE"])),
        *(("SecurityOpt", [value]) for value in ("seccomp=unconfined", "label:disable", "no-new-privileges=x")),
        *((field, []) for field in ("MaskedPaths", "ReadonlyPaths")),
        ("CgroupParent", "system.slice"),
        ("Cgroup", "container:a"),
        ("Capabilities", ["CAP_SYS_ADMIN"]),
        ("Annotations", {"org.systemd.property.DevicePolicy": "'auto'"}),
        ("VolumeDriver", "nfs"),
        ("LogConfig", {"Type": "syslog"}),
        ("Sysctls", {"kernel.core_pattern": "|x"}),
        ("Tmpfs", {"/t": "size=1m,rbind"}),
        ("Ulimits", [{"Name": "rtprio", "Soft": 99, "Hard": 99}]),
        ("OomScoreAdj", -1),
        ("OomKillDisable", True),
        ("CpuRealtimeRuntime", 1),
        ("PortBindings", {"80/sctp": []}),
        ("Mounts", [{"Type": "cluster"}]),
        ("Mounts", [{"Type": "bind", "BindOptions": {"Propagation": "rshared"}}]),
        ("Mounts", [{"Type": "volume", "VolumeOptions": {"DriverConfig": {"Options": {"device": "/"}}}}]),
        ("Mounts", [{"Type": "volume", "VolumeOptions": {"Future": 1}}]),
        ("Binds", "/:/host"),
        ("Future", {"Deep": [0]}),
    ],
)
def test_what_hands_over_the_host_is_refused_by_name(field, value):
    assert f"HostConfig.{field}" in refusal(create, {field: value})


def test_a_refusal_lists_every_fault_once():
    asked = {
        **cdi("nvidia.com/gpu=7", "nvidia.com/gpu=8"),
        **publish("22", "::1"),
        **mount(Type="bind", Source="/opt/b", BindOptions={"Propagation": "rshared"}),
        "Binds": ["/opt/a:/a:shared", "/opt/a:/again"],
        "CapAdd": ["SYS_ADMIN", "IPC_LOCK", "NET_ADMIN"],
        "Future": 1,
    }
    heading, *lines = refusal(create, asked).split("\n- ")
    named = ["Propagation", "SYS_ADMIN", "NET_ADMIN", "Future", "gpu=7", "gpu=8", "::1", '"22"', "shared", "/a", "/b"]
    assert heading == "this request has 11 faults:"
    assert [word for word, line in zip(named, lines) if word not in line] == []


def test_a_flood_of_faults_is_cut_short():
    assert refusal(create, {f"Future{number}": 1 for number in range(50)}).endswith("\n- and 30 more.")


@pytest.mark.parametrize("value", [None, False, 0, "", [], {}, {"Deep": None}])
def test_an_unknown_field_with_no_value_is_dropped(value):
    assert forwarded({"Future": value}) == {}


def test_an_empty_entrypoint_stays_distinct_from_none():
    assert create_raw(b'{"Entrypoint": [], "Cmd": null}').document == {"Entrypoint": [], "HostConfig": {}}


@pytest.mark.parametrize(
    ("spec", "root", "subpath", "read_only"),
    [
        (f"{WORKSPACE}:/t", WORKSPACE, "", False),
        (f"{WORKSPACE}//a/./b/../c/:/t:ro,z", WORKSPACE, "a/c", True),
        (f"{WORKSPACE}/latest/log:/t:rw", WORKSPACE, "runs/7/log", False),
        (f"{WORKSPACE}/dataset/train:/t", "/data/sets", "cats/train", True),
        ("/data/sets:/t:rw", "/data/sets", "", True),
    ],
)
def test_a_bind_becomes_a_sub_path_of_a_reserved_volume(spec, root, subpath, read_only):
    host_config = forwarded({"Binds": [spec, "named:/n"]})
    (volume,) = host_config["Mounts"]
    options = volume["VolumeOptions"]
    assert host_config["Binds"] == ["named:/n"]
    assert (volume["Type"], volume["Source"], volume["Target"]) == ("volume", reserved_volume(root), "/t")
    assert (options["DriverConfig"]["Options"]["device"], options["Subpath"]) == (root, subpath)
    assert volume["ReadOnly"] is read_only


@pytest.mark.parametrize(
    "source",
    [
        *("/", "/run/docker.sock", "/data", "/data/sets2", "/dev/shm", "relative"),
        *(WORKSPACE + rest for rest in ("2", "/..", "/../docker", "/escape", "/loop", "/a\0", "/\udc80", "/a" * 3000)),
    ],
    ids=lambda source: ascii(source[-20:]),
)
def test_a_bind_from_elsewhere_is_refused(source):
    assert "bind" in refusal(create, mount(Type="bind", Source=source))


@pytest.mark.parametrize(
    "asked",
    [
        {"Binds": [f"{reserved_volume('/data/sets')}:/t"]},
        {"Binds": [f"./{reserved_volume('/data/sets')}:/t"]},
        {"Binds": [f"{WORKSPACE}:/t:rshared"]},
        mount(Type="volume", Source=reserved_volume(WORKSPACE)),
        mount(Source="/dev"),
    ],
)
def test_binds_cannot_be_had_by_another_name(asked):
    refusal(create, asked)


@given(st.sets(st.text("/._-a2e\u00e9", max_size=4), min_size=20))
@settings(max_examples=30)
def test_distinct_roots_get_distinct_valid_volume_names(tails):
    names = {reserved_volume(f"/{tail}") for tail in tails}
    assert len(names) == len(tails)
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]+", name) for name in names)


@pytest.mark.parametrize(("asked", "sent"), [("/v1.41", "/v1.45"), ("/v1.52", "/v1.52"), ("", "")])
def test_only_a_bind_raises_the_api_version(asked, sent):
    path = f"{asked}/containers/create"
    assert create({"Binds": [f"{WORKSPACE}:/w"]}, path=path).call.target.decode() == f"{sent}/containers/create"
    assert create({}, path=path).call.target.decode() == path


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        (publish("8000"), publish("8000", "0.0.0.0")),
        (publish("8090-8099", "0.0.0.0"), publish("8090-8099", "0.0.0.0")),
        (publish("8001", "127.0.0.1"), publish("8001", "10.210.0.3")),
        (publish(""), publish("8000-8099", "0.0.0.0")),
        (publish("0"), publish("8000-8099", "0.0.0.0")),
        ({"PortBindings": {"80/tcp": []}}, publish("8000-8099", "0.0.0.0")),
        ({"PortBindings": {"80/tcp": None}}, publish("8000-8099", "0.0.0.0")),
    ],
)
def test_ports_in_the_range(asked, sent):
    assert forwarded(asked) == sent


@pytest.mark.parametrize("port", ["7999", "8100", "8090-8100", "8005-8001", "+8000", "8000 ", "\u0668000"])
def test_a_port_outside_the_range_is_refused_with_the_range(port):
    assert "8000-8099" in refusal(create, publish(port))


def test_ports_need_a_range_and_a_forwarded_address():
    assert "no port range" in refusal(create, publish(""), ports=[])
    assert "127.0.0.1" in refusal(create, publish("8000", "::1"))


@pytest.mark.parametrize(
    "body",
    [
        b'{"Privileged": true}',
        b'{"HostConfig": null, "Binds": ["/:/h"]}',
        b'{"HostConfig": {}, "hostconfig": {}}',
        b'{"HostConfig": {"Init": null, "INIT": true}}',
        b'{"Labels": {"a": "1", "a": "2"}}',
        b'{"NetworkingConfig": {"EndpointsConfig": {"host": {}}}}',
        '{"HostConfig": {"Mas\u212aedPaths": []}}'.encode(),
        *(b"{}{}", b"{}}", b"[]", b"\xef\xbb\xbf{}", b'{"User": "\xff"}'),
        *(b'{"StopTimeout": %b}' % number for number in (b"NaN", b"-Infinity", b"1e999", b"9" * 99)),
        pytest.param(b"[" * 100_000, id="bottomless"),
    ],
)
def test_json_that_could_be_read_two_ways_is_refused(body):
    refusal(create_raw, body)


@pytest.mark.parametrize(("body", "document"), [(b"", {}), (b" null\n", {}), (b'{"a": 2.5e-1}', {"a": 0.25})])
def test_no_body_is_an_empty_one_and_a_fraction_keeps_its_value(body, document):
    assert decode(body) == document


def test_the_depth_limit_is_exact():
    def nested(depth):
        return b'{"a":' * depth + b"1" + b"}" * depth

    assert decode(nested(MAX_JSON_DEPTH))
    assert str(MAX_JSON_DEPTH) in refusal(decode, nested(MAX_JSON_DEPTH + 1))


@pytest.mark.parametrize(
    ("line", "body"),
    [
        ("POST /containers/c/start", {"Privileged": True}),
        ("POST /containers/c/exec", {"Privileged": True}),
        ("POST /containers/c/update", cdi(GPU)),
        ("POST /commit", {"HostConfig": {"Privileged": True}}),
        ("POST /volumes/create", {"DriverOpts": {"o": "password=hunter2"}}),
        ("POST /volumes/create", {"Driver": "rclone"}),
        ("POST /networks/create", {"Driver": "ipvlan"}),
        ("POST /networks/create", {"Options": {"com.docker.network.bridge.name": "eth0"}}),
        ("POST /networks/create", {"IPAM": {"Driver": "dhcp"}}),
        ("POST /networks/create", {"ConfigFrom": {"Network": "n"}}),
        ("POST /networks/n/connect", {"EndpointConfig": {"NetworkID": "host"}}),
    ],
)
def test_other_bodies_are_judged_too(line, body):
    message = refusal(judge_body, head(line).route, encode(body))
    assert next(iter(body)) in message
    assert "hunter2" not in message


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: f"{route.method} {route.path}")
def test_no_route_hides_another(route):
    target = "/v1.45" + re.sub(r"\{\w+\}", "x", route.path)
    call = head(f"{route.method} {target}")
    assert (call.route, call.target.decode()) == (route, target)


@pytest.mark.parametrize("path", ["/containers/{}/json", "/volumes/{}", "/networks/{}", "/plugins/{}/json"])
def test_docker_inspect_may_try_an_images_name_on_other_objects(path):
    assert head("GET " + path.format("nvcr.io/nvidia/pytorch:25.01")).name == "nvcr.io/nvidia/pytorch:25.01"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("POST /v1.45/swarm/init", "docker compose"),
        ("POST /plugins/p/enable", "/plugins/p/enable"),
        ("DELETE /containers/c/checkpoints/x", "checkpoint"),
        ("DELETE /containers/c%2Fcheckpoints%2Fx", "checkpoint"),
        ("PUT /volumes/v", "PUT /volumes/v"),
        ("GET /debug/vars", "/debug/vars"),
        ("POST /networks/host/connect", "host's network"),
        ("POST /Containers/create", "/Containers/create"),
        ("GET /images/../debug/json", "path"),
        ("GET /images/%2e%2e/json", "path"),
        ("GET /images/%252e/json", "path"),
        ("GET //info", "path"),
        ("GET /images/a%0d%0ab/json", "\\r\\n"),
        ("POST /build?networkmode=default&network%6dode=ho%73t", "networkmode"),
        ("POST /build?t=a;networkmode=host", "semicolon"),
        ("POST /build?cgroupparent=0", "cgroupparent"),
        ("POST /build?future=1", "future"),
        ("POST /containers/c/start?checkpoint-dir=/", "checkpoint-dir"),
        ("GET /containers/c/top?ps_args=-o+args,pid", "ps_args"),
    ],
)
def test_closed_routes_and_parameters_are_refused_by_name(line, named):
    assert named in refusal(head, line)


@pytest.mark.parametrize("kind", [b"application/x-www-form-urlencoded", b"Multipart/Form-Data; boundary=x"])
def test_a_form_cannot_override_the_query(kind):
    assert "form" in refusal(head, "POST /build", [(b"content-type", kind)])


@given(st.binary(min_size=1))
def test_a_query_value_survives_byte_for_byte_and_stays_one_value(value):
    target = head("GET /containers/c/archive?path=" + "".join(f"%{byte:02x}" for byte in value)).target
    assert parse_qsl(target.decode().partition("?")[2], encoding="latin-1") == [("path", value.decode("latin-1"))]


def spellings(name):
    """The ways to write a key that Go takes for `name`."""
    folded = name.replace("s", "\u017f").replace("k", "\u212a")
    keys = [json.dumps(each, ensure_ascii=False) for each in (name, name.upper(), name.lower(), folded)]
    return st.sampled_from([*keys, '"' + "".join(f"\\u{ord(letter):04x}" for letter in name) + '"'])


def members(*host_configs):
    pairs = st.sampled_from([pair for host_config in host_configs for pair in host_config.items()])
    return pairs.flatmap(lambda pair: spellings(pair[0]).map(lambda key: f"{key}:{json.dumps(pair[1])}"))


SAFE = members(
    cdi(GPU),
    device(MIG, MIG),
    publish(""),
    mount(Type="bind", Source="/data/sets/a"),
    {"Binds": [f"{WORKSPACE}/latest:/w"], "Privileged": False, "MaskedPaths": None, "PidMode": "", "ShmSize": 1},
)
UNSAFE = members(
    cdi("nvidia.com/gpu=all"),
    device("/dev/kfd", "/dev/kfd"),
    mount(Type="bind", Source=f"{WORKSPACE}/escape"),
    {"Binds": ["/:/h"], "Privileged": True, "MaskedPaths": [], "PidMode": "host", "CapAdd": "all", "Runtime": "nvidia"},
)


def breaches_in(body):
    return list(breaches(body, ADMISSION.granted, WORKSPACE, ["/data/sets"]))


@given(spellings("HostConfig"), SAFE)
def test_a_safe_member_passes_in_any_spelling(key, member):
    assert breaches_in(encode(create_raw(f"{{{key}:{{{member}}}}}".encode()).document)) == []


@given(st.data(), st.lists(SAFE, max_size=3), UNSAFE, st.sampled_from(["inside", "top level", "merged"]))
@settings(max_examples=300)
def test_an_unsafe_member_is_never_forwarded_in_any_spelling_and_company(data, company, unsafe, place):
    key, other_key = data.draw(spellings("HostConfig")), data.draw(spellings("HostConfig"))
    inside = data.draw(st.permutations([*company, unsafe] if place == "inside" else company))
    beside = {"inside": '"Image":"i"', "top level": unsafe, "merged": f"{other_key}:{{{unsafe}}}"}[place]
    body = "{" + ",".join(data.draw(st.permutations([f"{key}:{{{','.join(inside)}}}", beside]))) + "}"
    assert breaches_in(body)
    with contextlib.suppress(Refusal):
        assert breaches_in(encode(create_raw(body.encode()).document)) == []


@pytest.mark.parametrize(("host_config", "reads"), [({}, 0), (cdi(min(ADMISSION.granted)), 1)])
def test_grants_are_read_only_for_a_container_that_asks_for_hardware(host_config, reads):
    admission = Mock(return_value=ADMISSION)
    body = json.dumps({"Image": "i", "HostConfig": host_config}).encode()
    judge_creation(head("POST /containers/create"), body, gate_settings(), admission, LINKS.get)
    assert admission.call_count == reads


@pytest.mark.parametrize("added", [["IPC_LOCK"], "cap_ipc_lock"])
def test_ipc_lock_lifts_the_limit_on_locked_memory(added):
    stack, memlock = ({"Name": name, "Soft": 8, "Hard": 8} for name in ("stack", "memlock"))
    unlimited = {"Name": "memlock", "Soft": -1, "Hard": -1}
    assert forwarded({"CapAdd": added, "Ulimits": [memlock, stack]})["Ulimits"] == [stack, unlimited]
    assert forwarded({"CapAdd": ["SYS_PTRACE"], "Ulimits": [memlock]})["Ulimits"] == [memlock]

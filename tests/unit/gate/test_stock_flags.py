"""Stock spellings: what `translate` makes of them, and what `refuse` advises."""

import contextlib
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._access.admission import Admission
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.calls import judge_head
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.containers import judge_creation
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.draft import Lookups
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.refusal import Refusal
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.schema import encode
from ansible_collections.gpugate.host.plugins.module_utils._gate.relay.buildkit import FrameReader, refusal_frame
from support.engine_model import breaches
from support.gate import WORKSPACE, gate_settings, http_response, read_until
from support.stock import GPUS, NAMES, UUIDS, gpus, nodes

CALL = judge_head(b"POST", b"/v1.45/containers/create", ())
KINDS = {"n": "nvidia.com/gpu", "a": "example.org/rocm", "d": "rediacc.io/dri"}
NVIDIA_RUNTIME = {"Runtime": "nvidia"}


def names(short):
    """`n=0 a=gpu1` stands for those devices of NVIDIA's kind and of AMD's."""
    return [KINDS[word[0]] + word[1:] for word in short.split()]


def create(host_config, granted, *, env=(), inventory=GPUS, withheld=None, uid=1000, **changes):
    body = encode({"Image": "i", "Env": list(env), "HostConfig": host_config})
    admission = Admission("alpha", frozenset(granted), withheld or {})
    lookups = Lookups(gpus=lambda: inventory, exists=lambda path: path != "/etc/timezone")
    own = gate_settings(**{"translates": True, **changes})
    return judge_creation(CALL, body, own, lambda: admission, {}.get, dict, uid, lookups)


def refusal(*arguments, **options):
    with pytest.raises(Refusal) as caught:
        create(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("asked", "granted", "given_names"),
    [
        # vLLM, Ollama, NGC, TGI, dev containers
        (gpus(-1), "n=1 n=2 a=gpu0 d=renderD150", "n=1 n=2"),
        (gpus(-1), f"n=1 n={UUIDS[1]}", "n=1"),
        (gpus(-1), "n=0 n=all", "n=all"),
        (gpus(-1), "n=3:0 n=MIG-a n=3:1", "n=3:0 n=3:1"),
        (gpus(-1), "a=gpu0 a=gpu1", "a=gpu0 a=gpu1"),
        (gpus(-1, capabilities=["compute", "utility"]), "n=2", "n=2"),
        # Triton, cwltool
        (gpus(1), "n=2 n=1", "n=1"),
        (gpus(2), "n=2 n=1 n=0", "n=0 n=1"),
        (gpus(1), "n=all n=2", "n=2"),
        (gpus(0), "n=1", ""),
        # Cog, and the Python SDK
        (gpus(0, "2", "1"), "n=0 n=1 n=2", "n=2 n=1"),
        (gpus(0, "1, 2"), "n=0 n=1 n=2", "n=1 n=2"),
        (gpus(0, "all"), "n=1", "n=1"),
        (gpus(0, DeviceIDs=[]), "n=1", "n=1"),
        (gpus(0, UUIDS[1]), "n=0 n=1", "n=1"),
        (gpus(0, "1"), f"n={UUIDS[1]}", f"n={UUIDS[1]}"),
        (gpus(0, "MIG-b"), "n=3:0 n=3:1", "n=3:1"),
        # Compose
        (gpus(0, driver="nvidia", Options=None), "n=1 n=2", "n=1 n=2"),
        (gpus(0, Options=None), "n=1 n=2", "n=1 n=2"),
        (gpus(1, driver="nvidia"), "n=1 n=2", "n=1"),
        (gpus(-1, driver="amd"), "n=1 a=gpu1", "a=gpu1"),
        (gpus(0, "nvidia.com/gpu=1", driver="cdi"), "n=0 n=1", "n=1"),
        (gpus(0, "nvidia.com/gpu=all", driver="cdi", capabilities=[]), "n=all", "n=all"),
        # Ray, ComfyUI
        (NVIDIA_RUNTIME, "n=1 n=2", "n=1 n=2"),
        ({**NVIDIA_RUNTIME, **gpus(1)}, "n=1 n=2", "n=1"),
        ({**NVIDIA_RUNTIME, **nodes("nvidia.com/gpu=2")}, "n=1 n=2", "n=2"),
        # ROCm, Intel, and NVIDIA by its nodes
        (nodes("/dev/kfd", "/dev/dri"), "n=0 a=gpu0 a=gpu1 d=renderD150", "a=gpu0 a=gpu1"),
        (nodes("/dev/kfd", "/dev/dri/"), "a=all", "a=all"),
        (nodes("/dev/kfd", "/dev/dri/card1", "/dev/dri/renderD141"), "a=gpu0 a=gpu1 d=renderD141", "a=gpu1"),
        (nodes("/dev/dri"), "n=0 a=gpu0 d=renderD150", "d=renderD150 a=gpu0"),
        (nodes("/dev/dri/renderD141"), "a=gpu1 d=renderD141", "d=renderD141"),
        (nodes("/dev/dri/renderD141"), "a=gpu0 a=gpu1", "a=gpu1"),
        (nodes("/dev/nvidia1", "/dev/nvidiactl", "/dev/nvidia-uvm"), "n=0 n=1", "n=1"),
        ({**gpus(-1), **nodes("/dev/nvidiactl", "/dev/dri")}, "n=1", "n=1"),
    ],
)
def test_a_stock_spelling_becomes_the_repos_names_or_is_refused_with_one_that_works(asked, granted, given_names):
    creation = create(asked, names(granted))
    expected = {"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": names(given_names)}]} if given_names else {}
    assert creation.document == {"Image": "i", "Env": [], "HostConfig": expected}
    assert creation.warnings

    advised = re.findall(r"`docker run --device (\S+)`", refusal(asked, names(granted), translates=False))
    assert all(create(nodes(name), names(granted), translates=False).devices == [name] for name in advised)


@pytest.mark.parametrize(
    ("visible", "given_names"),
    [
        ("all", "n=1 n=2"),
        ("2", "n=2"),
        (f"{UUIDS[2]},1", "n=2 n=1"),
        ("nvidia.com/gpu=2", "n=2"),
        ("void", ""),
        ("", ""),
    ],
)
def test_the_runtime_follows_its_variable_and_the_variable_alone_gives_nothing(visible, given_names):
    env = ["NVIDIA_VISIBLE_DEVICES=0", f"NVIDIA_VISIBLE_DEVICES={visible}"]
    assert create(NVIDIA_RUNTIME, names("n=1 n=2"), env=env).devices == names(given_names)
    assert create({}, names("n=1 n=2"), env=env).devices == []


@pytest.mark.parametrize(
    ("asked", "granted", "words"),
    [
        (gpus(3), "n=1 n=2", "only 2 NVIDIA cards"),
        (gpus(2), f"n=1 n={UUIDS[1]}", "only 1 NVIDIA card."),
        (gpus(0, "0"), "n=1", 'no NVIDIA card "0"'),
        (gpus(0, "3"), "n=3:0", 'no NVIDIA card "3"'),
        (gpus(0, "nvidia.com/gpu=0", driver="cdi"), "n=1", "no grant for nvidia.com/gpu=0"),
        (gpus(1, "1"), "n=1", "both a count and devices"),
        (gpus(-1, driver="tpu"), "n=1", "driver"),
        (gpus(-1, driver="nvidia"), "a=gpu0", "no NVIDIA card"),
        (nodes("/dev/kfd", "/dev/dri"), "n=1 d=renderD140", "no AMD card"),
        (nodes("/dev/dri"), "n=1", "no DRI or AMD card"),
        (nodes("/dev/dri/renderD140"), "a=gpu1", '"/dev/dri/renderD140"'),
        ({"Devices": [{"PathOnHost": "/dev/dri/renderD141", "PathInContainer": "/dev/x"}]}, "a=gpu1", "raw device"),
    ],
)
def test_more_cards_or_another_are_refused_with_what_the_repo_has(asked, granted, words):
    message = refusal(asked, names(granted))
    assert words in message
    assert all(name in message for name in names(granted))


@pytest.mark.parametrize("translates", [True, False])
def test_a_repo_with_nothing_to_use_is_shown_no_example_and_is_told_why(translates):
    assert "--device" not in refusal(gpus(-1), [], translates=translates)
    assert "is drained" in refusal(gpus(-1), [], withheld={"nvidia.com/gpu=0": "it is drained."}, translates=translates)


@pytest.mark.parametrize(
    ("asked", "example"),
    [
        (nodes("/dev/kfd"), "a=gpu0"),
        ({"Binds": ["/dev/dri:/dev/dri"]}, "a=gpu0"),
        (nodes("/dev/kfd", "/dev/dri/renderD141"), "a=gpu1"),
        (gpus(-1), "n=1"),
        (gpus(0, "2"), "n=2"),
    ],
)
def test_the_example_is_of_the_vendor_and_the_card_that_were_asked_for(asked, example):
    assert f"`docker run --device {names(example)[0]}`" in refusal(
        asked, names("n=1 n=2 a=gpu0 a=gpu1"), translates=False
    )


def test_a_reservation_of_an_exact_name_is_refused_for_a_true_reason():
    message = refusal(gpus(0, "nvidia.com/gpu=1", driver="cdi"), names("n=0 n=1"), translates=False)
    assert "engine choose" not in message
    assert "devices: [nvidia.com/gpu=1]" in message


@pytest.mark.parametrize(("asked", "visible"), [(gpus(1), "0"), (gpus(0, "2", "1"), "2,1"), (gpus(0, "3:1"), "MIG-b")])
def test_a_grant_of_all_stays_all_and_cuda_is_told_which(asked, visible):
    creation = create(asked, names("n=all"))
    assert (creation.devices, creation.document["Env"][-1]) == (names("n=all"), f"CUDA_VISIBLE_DEVICES={visible}")
    own = create(asked, names("n=all"), env=["CUDA_VISIBLE_DEVICES=1"])
    assert own.document["Env"] == ["CUDA_VISIBLE_DEVICES=1"]
    assert "sees more cards" in own.warnings[-1]


def test_wsl_and_a_host_with_no_inventory_translate_too():
    wsl = [{"vendor": "nvidia", "uuid": uuid, "cdi_names": names("n=all")} for uuid in UUIDS[:2]]
    assert create(gpus(0, "1"), names("n=all"), inventory=wsl).document["Env"][-1] == "CUDA_VISIBLE_DEVICES=1"
    assert create(gpus(0, "1"), names("n=0 n=1"), inventory=[]).devices == names("n=1")
    assert create(nodes("/dev/kfd"), ["rediacc.io/amd=gpu0"], inventory=[]).devices == ["rediacc.io/amd=gpu0"]


def test_the_network_and_the_sandbox_are_translated_or_refused():
    options = ["seccomp=unconfined", "no-new-privileges", "label:disable"]
    asked = {"NetworkMode": "host", "SecurityOpt": options, "PortBindings": {"80/tcp": [{"HostPort": "80"}]}}
    creation = create(asked, [])
    assert creation.document["HostConfig"] == {**asked, "SecurityOpt": ["no-new-privileges"], "PortBindings": {}}
    assert "on the ports 8000-8099" in creation.warnings[0]
    assert len(creation.warnings) == 3
    assert "4 faults" in refusal(asked, [], translates=False)
    assert "once the operator" in refusal({"NetworkMode": "host"}, [], translates=False, ports=[])


@pytest.mark.parametrize(
    "asked",
    [
        {"Privileged": True},
        {"CapAdd": ["SYS_ADMIN"]},
        {"SecurityOpt": ["apparmor=unconfined"]},
        {"PidMode": "host"},
        nodes("/dev/mem"),
        *({"Binds": [f"{source}:/t"]} for source in ("/var/run/docker.sock", "/etc/shadow", "/etc", "/etc/passwd-")),
    ],
)
def test_translating_opens_nothing_else(asked):
    assert "read_only_paths" not in refusal(asked, NAMES)


def test_the_hosts_accounts_and_time_zone_are_bound_read_only():
    asked = {
        "Binds": ["/etc/passwd:/etc/passwd:rw", "/etc/timezone:/etc/timezone:ro", "/etc/group", "v:/v"],
        "Mounts": [{"Type": "bind", "Source": "/etc//localtime", "Target": "/t"}],
    }
    creation = create(asked, [])
    assert creation.document["HostConfig"] == {
        "Binds": ["/etc/group", "v:/v"],
        "Mounts": [
            {"Type": "bind", "Source": "/etc/passwd", "Target": "/etc/passwd", "ReadOnly": True},
            {"Type": "bind", "Source": "/etc/localtime", "Target": "/t", "ReadOnly": True},
        ],
    }
    assert "/etc/timezone was dropped" in creation.warnings[0]
    message = refusal(asked, [], translates=False)
    assert "3 faults" in message
    assert "read_only_paths" not in message


@pytest.mark.parametrize(
    ("translates", "grant", "found"), [(True, "n=1", True), (True, "a=gpu0", False), (False, "n=1", False)]
)
def test_docker_info_shows_the_repos_own_devices_and_the_runtime_that_tools_look_for(rig, translates, grant, found):
    devices = [{"Source": "cdi", "ID": name} for name in NAMES]
    rig.engine.scripts["/info"] = http_response({"Runtimes": {"runc": {}}, "DiscoveredDevices": devices})
    rig.configure(translates=translates)
    rig.grant(*names(grant))
    info = rig.call("GET", "/info")[1]
    assert [device["ID"] for device in info["DiscoveredDevices"]] == names(grant)
    assert ("nvidia-container-runtime" in json.dumps(info["Runtimes"])) is found


def test_the_member_is_told_in_the_creates_warnings(rig):
    rig.configure(translates=True)
    rig.grant("nvidia.com/gpu=1")
    rig.engine.scripts["/create"] = http_response({"Id": "c", "Warnings": ["The engine's."]}, 201)
    own, ours = rig.call("POST", "/containers/create", {"HostConfig": gpus(-1)})[1]["Warnings"]
    assert own == "The engine's."
    assert re.fullmatch(r"gpugate: --gpus all .* became --device nvidia.com/gpu=1\.", ours)


def frame(kind, stream, payload):
    return len(payload).to_bytes(3, "big") + bytes([kind, 0]) + stream.to_bytes(4, "big") + payload


SOLVE = b"\x4a\x0cnetwork.host"
BUILD = b"P" * 24 + frame(1, 3, SOLVE) + frame(0, 3, b"network.host") + frame(0, 5, SOLVE * 6000) + frame(0, 7, SOLVE)


@pytest.mark.parametrize("size", [7, 1000, len(BUILD)])
def test_a_build_that_asks_for_the_hosts_network_is_found_however_it_is_cut(size):
    reader, pieces = FrameReader(), (BUILD[start : start + size] for start in range(0, len(BUILD), size))
    assert [stream for piece in pieces for stream in reader.asking_for_host_network(piece)] == [b"\0\0\0\x07"]


@pytest.mark.parametrize(("length", "spelt"), [(126, b"\x7e"), (127, b"\x7f\x00"), (1337, b"\x7f\xba\x09")])
def test_the_refusal_of_a_build_is_one_frame_that_ends_its_stream(length, spelt):
    block = refusal_frame(b"\0\0\0\x07", "x" * length)[9:]
    assert refusal_frame(b"\0\0\0\x07", "x" * length)[:9] == len(block).to_bytes(3, "big") + b"\x01\x05\0\0\0\x07"
    assert block.endswith(b"\0\x0cgrpc-message" + spelt + b"x" * length)


@pytest.mark.parametrize("translates", [True, False])
def test_a_build_on_the_hosts_network_passes_only_where_it_is_translated(rig, translates):
    def buildkit(handler):
        handler.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\nConnection: Upgrade\r\n\r\n")
        handler.rfile.read(len(solve))
        handler.wfile.write(b"the daemon's answer")

    solve = b"P" * 24 + frame(0, 7, SOLVE)
    rig.configure(translates=translates)
    rig.engine.scripts["/grpc"] = buildkit
    connection = rig.connect(b"POST /grpc HTTP/1.1\r\nHost: d\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
    read_until(connection, b"\r\n\r\n")
    connection.sendall(solve)
    assert (b"stock_flags: translate" in read_until(connection, b"the daemon's answer")) is not translates
    assert rig.call("POST", "/build?networkmode=host")[0] == (204 if translates else 403)


IDS = st.sampled_from([*"01234", "3:0", "3:1", "all", "none", "gpu0", "MIG-a", "", "0,1", *UUIDS, *NAMES])
NODES = st.sampled_from(["/dev/kfd", "/dev/dri", "/dev/nvidiactl", *(node for g in GPUS for node in g["device_nodes"])])
SOURCES = ["/var/run/docker.sock", "/run/gpugate/beta.sock", "/run/gpugate/engine/alpha.sock", "/etc/passwd/../shadow"]
SOURCES += ["/run/gpugate/relays/alpha/0.sock", "/run/gpugate/relays/beta/1000.sock", "/etc/passwd", "/home/bob"]
PARTS = st.one_of(
    st.builds(
        lambda count, ids, driver: gpus(count, *ids, driver=driver),
        st.integers(-2, 5),
        st.lists(IDS, max_size=2),
        st.sampled_from(["", "nvidia", "amd", "cdi"]),
    ),
    st.lists(NODES, max_size=3).map(lambda paths: nodes(*paths)),
    st.sampled_from([NVIDIA_RUNTIME, {"Runtime": "amd"}, {"NetworkMode": "host"}, {"SecurityOpt": ["label=disable"]}]),
    st.sampled_from([{"Binds": [f"{source}:/t:rw"]} for source in (*SOURCES, "/srv/gpugate/beta/workspace")]),
)


@given(
    st.lists(PARTS, max_size=3), st.sets(st.sampled_from(NAMES), max_size=8), IDS, st.sampled_from([GPUS, GPUS[1::2]])
)
@settings(max_examples=250, derandomize=True)
def test_no_translation_reaches_an_ungranted_card_another_member_or_another_repo(parts, granted, visible, inventory):
    asked = {key: value for part in parts for key, value in part.items()}
    env = [f"{vendor}_VISIBLE_DEVICES={visible}" for vendor in ("NVIDIA", "AMD")]
    with contextlib.suppress(Refusal):
        body = encode(create(asked, granted, env=env, inventory=inventory, docker_socket=True).document)
        assert list(breaches(body, granted, WORKSPACE, [], translates=True, socket_uid=1000)) == []

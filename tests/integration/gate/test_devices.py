"""Devices and refusals, as real clients meet them."""

import json

import pytest

from lab.playbook import play
from lab.process import eventually
from support.gate_host import GATE, GPU, OPENED, reconfigured, shell

SPELLING = f"`docker run --device {GPU}`, or `devices: [{GPU}]`"


def compose(host, service):
    document = json.dumps({"services": {"job": {"image": "busybox", "network_mode": "none", **service}}})
    return shell(host, f"docker compose -p devices -f - run --rm -T job <<'END'\n{document}\nEND", check=False)


def sdk(host, arguments):
    call = f"docker.from_env().containers.run('busybox', 'cat /dev/nvidia0', remove=True, {arguments})"
    return shell(host, f"python3 - <<END\nimport docker\nfrom docker.types import *\n{call}\nEND", check=False)


def test_a_granted_name_opens_its_card_from_every_client(host):
    assert OPENED in shell(host, f"docker run --rm --device {GPU} busybox cat /dev/nvidia0", check=False).stderr
    assert OPENED in compose(host, {"devices": ["nvidia.com/gpu=all"], "command": "cat /dev/nvidia1"}).output
    assert OPENED in sdk(host, f"devices=['{GPU}']").stderr
    assert OPENED in sdk(host, f"device_requests=[DeviceRequest(driver='cdi', device_ids=['{GPU}'])]").stderr


def test_groups_grant_nothing(host):
    look = "ls /dev/nvidia* /dev/dri; mknod /n c 1195 0"
    tried = shell(host, f"docker run --rm --group-add video --group-add render busybox sh -c '{look}'", check=False)
    assert not tried.stdout
    assert "Operation not permitted" in tried.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("create --device nvidia.com/gpu=1 busybox", "no grant for nvidia.com/gpu=1"),
        ("create --gpus all busybox", SPELLING),
        (f"create --gpus driver=cdi,device={GPU} busybox", SPELLING),
        ("create --runtime nvidia busybox", SPELLING),
        ("create --device /dev/dri busybox", SPELLING),
        ("create -v /dev:/dev busybox", SPELLING),
        ("create --device-cgroup-rule 'c 195:* rwm' busybox", SPELLING),
        ("create --privileged busybox", SPELLING),
        ("create --network host busybox", "publish ports"),
        ("create --cgroup-parent system.slice busybox", "CgroupParent"),
        ("create --security-opt systempaths=unconfined busybox", "MaskedPaths"),
        ("create -v /run/docker.sock:/s busybox", "Bind from /srv/gpugate/alpha/workspace"),
        ("create -v /srv/gpugate/beta/workspace:/w busybox", "Bind from /srv/gpugate/alpha/workspace"),
        ("create -p 22:22 busybox", "8100-8109"),
        ("volume create -o type=none -o o=bind -o device=/dev", "DriverOpts"),
        ("network create -d macvlan -o parent=eth0 m", "Use bridge"),
        ("plugin enable p", "plugins"),
        ("swarm init", "docker compose"),
    ],
)
def test_the_cli_prints_the_refusal(host, arguments, words):
    result = shell(host, f"docker {arguments}", check=False)
    assert result.code
    assert "gpugate: " in result.stderr
    assert words in result.stderr


@pytest.mark.parametrize(
    "service",
    [
        {"runtime": "nvidia"},
        {"devices": ["/dev/kfd:/dev/kfd"]},
        {"deploy": {"resources": {"reservations": {"devices": [{"driver": "nvidia", "capabilities": ["gpu"]}]}}}},
    ],
)
def test_compose_prints_the_refusal(host, service):
    result = compose(host, service)
    assert result.code
    assert SPELLING in result.stderr


def test_the_sdk_raises_the_refusal(host):
    error = sdk(host, "device_requests=[DeviceRequest(count=-1, capabilities=[['gpu']])]").stderr
    assert "APIError: 403" in error
    assert SPELLING in error


def test_the_host_network_cannot_be_had_by_its_id(host):
    script = "docker run --rm --network $(docker network ls -qf name=^host$) busybox ls /sys/class/net"
    assert "docker0" not in shell(host, script, check=False).stdout


def test_start_and_restart_follow_a_revocation(host):
    def grant(state):
        play({host: {}}, [{"gpugate.host.cdi_grant": {"repo": "alpha", "devices": [GPU], "state": state}}])

    shell(host, f"docker create --name kept --device {GPU} busybox cat /dev/nvidia0")
    grant("absent")
    try:
        for verb in ("start", "restart"):
            assert f"no grant for {GPU}" in shell(host, f"docker {verb} kept", check=False).stderr
    finally:
        grant("present")
    assert OPENED in shell(host, "docker start -a kept || docker rm kept").stderr


def test_the_journal_and_the_counters_record_verdicts_and_no_secrets(host):
    def counters():
        return json.loads(host.read("/run/gpugate/counters/alpha/counters.json"))

    def journal():
        return host.run(f"journalctl -u {GATE} -t gpugate-gate -o cat").stdout

    shell(host, "docker create --gpus all busybox", check=False)
    before = counters()
    host.run(f"systemctl restart {GATE}")
    shell(host, f"docker run --rm --name logged -e TOKEN=hunter2 --device {GPU} busybox true")
    shell(host, "docker create -e TOKEN=hunter2 --device nvidia.com/gpu=logged busybox", check=False)

    eventually(lambda: "gpu=logged" in journal(), "the journal")
    admitted, refused = map(json.loads, journal().splitlines()[-2:])
    alice = int(host.run("id -u alice").stdout)
    assert (admitted["event"], admitted["device"], admitted["name"], admitted["uid"]) == (
        "admitted",
        GPU,
        "logged",
        alice,
    )
    assert (refused["event"], refused["repo"], refused["uid"]) == ("refused", "alpha", alice)
    assert "hunter2" not in journal()
    assert {name: count - before[name] for name, count in counters().items()} == {
        "format": 0,
        "refusals": 1,
        "admitted_devices": 1,
    }


def test_docker_run_prints_the_cuda_warning(host):
    inventory = json.loads(host.read("/etc/rediacc/gpu/inventory.json"))
    for gpu in inventory["gpus"]:
        gpu.update(driver_version="535.154.05", cuda_version="12.2")
    host.write("/etc/old-driver.json", json.dumps(inventory))
    changes = "-c 'ENV CUDA_VERSION=13.0.0' -c 'ENV NVIDIA_REQUIRE_CUDA=cuda>=13.0'"
    shell(host, f"docker import {changes} /opt/lab/busybox.tar cuda13")
    run = f"docker run --rm --device {GPU}"

    assert shell(host, f"{run} cuda13 echo ran").output == "ran\n"
    with reconfigured(host, inventory_path="/etc/old-driver.json"):
        warned = shell(host, f"{run} cuda13 echo ran")
    assert warned.stdout == "ran\n"
    assert warned.stderr.startswith("WARNING: gpugate: ")
    assert "13.0" in warned.stderr
    with reconfigured(host, inventory_path="/etc/old-driver.json", cuda_check="refuse"):
        assert shell(host, f"{run} cuda13 echo ran", check=False).code == 125
        assert shell(host, f"{run} -e NVIDIA_DISABLE_REQUIRE=1 cuda13 echo ran").output == "ran\n"

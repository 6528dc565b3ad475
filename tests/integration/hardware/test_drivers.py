"""A converged NVIDIA host whose driver misbehaves in the ways that operators have reported."""

import pytest

from lab import playbook
from lab.process import eventually
from support.hardware import MIRROR, NVIDIA_SPEC, TAKE_INVENTORY, exists, recorded, role, run_tasks
from support.spec_samples import NAMED, REJECTED, spec

ENV_FILE = "/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env"
OPERATORS_LINE = "NVIDIA_CTK_DEBUG=1\n"
SOCKET = "/run/nvidia-persistenced/socket"
CARD, OTHER_CARD = "nvidia.com/gpu=0", "nvidia.com/gpu=1"


def converge(host, grants, name="site.yml", check=True):
    variables = {"gpugate_nvidia_toolkit_mirror": MIRROR, "gpugate_repos": [{"name": "team", "grants": list(grants)}]}
    return playbook.play({host: variables}, name, check=check)


def try_node(host, node="/dev/nvidia0"):
    return host.docker("team", f"run --rm --device {CARD} busybox cat {node}", check=False).output


def reaches(host, node="/dev/nvidia0"):
    return "No such device or address" in try_node(host, node)


@pytest.fixture(scope="module")
def host(boot):
    host = boot("drivers")
    host.write(ENV_FILE, OPERATORS_LINE)
    assert exists(host, "/var/run/cdi/nvidia.yaml")
    converge(host, [CARD, OTHER_CARD])
    host.load_busybox("team")
    return host


def test_nvidias_unit_now_writes_the_same_spec_to_the_same_place(host):
    ours = host.read(NVIDIA_SPEC)
    host.run(f"rm {NVIDIA_SPEC}; systemctl start nvidia-cdi-refresh")
    assert host.read(NVIDIA_SPEC) == ours
    assert not exists(host, "/var/run/cdi/nvidia.yaml")
    assert host.read(ENV_FILE).startswith(OPERATORS_LINE)


def test_the_real_engine_reads_specs_as_we_do(host):
    # A kind of its own for each sample, so that all are in place at once.
    samples = [*NAMED, *((text, "one") for text, _ in REJECTED)]
    files = (
        f"cat > /etc/cdi/sample{number}.yaml <<'END'\n{text.replace('example.com', f's{number}.test')}\nEND\n"
        for number, (text, _) in enumerate(samples)
    )
    names = [f"s{number}.test/gpu={device}" for number, (_, device) in enumerate(samples)]
    host.run("".join(files))
    try:
        run_tasks(host, [TAKE_INVENTORY])
        asking = f"run --rm --device {' --device '.join(names)} busybox true"
        answer = host.docker("team", asking, direct=True, check=False).stderr
    finally:
        host.run("rm /etc/cdi/sample*")
    unresolvable = answer.partition("unresolvable CDI devices ")[2].splitlines()[0].rstrip(".").split(", ")
    assert unresolvable == names[len(NAMED) :]
    assert [name for name in names if name not in recorded(host)["cdi_devices"]] == unresolvable
    assert len(recorded(host)["problems"]) == len(REJECTED)


def test_a_spec_too_new_for_the_engine_cannot_be_granted(host):
    host.write("/etc/cdi/new.yaml", spec(version="1.1.0"))
    run = converge(host, [CARD, "example.com/gpu=one"], "playbooks/grants.yml", check=False)
    host.run("rm /etc/cdi/new.yaml")
    assert run.code
    assert run.says("/etc/cdi/new.yaml")
    assert run.says("its cdiVersion is 1.1.0")


def test_a_changed_uvm_major_is_reported_and_mended(host):
    host.run("lab-hardware uvm-major 1509")
    run = run_tasks(host, [TAKE_INVENTORY, role("cdi_specs"), TAKE_INVENTORY])
    assert run.says(f"{NVIDIA_SPEC} is stale: it gives /dev/nvidia-uvm the numbers 1510:0, and the node has 1509:0")
    assert recorded(host)["problems"] == []
    eventually(lambda: reaches(host, "/dev/nvidia-uvm"), "the new node to open")


def test_uvm_nodes_that_nothing_has_asked_for_yet_are_made(host):
    before = host.read(NVIDIA_SPEC)
    host.run("lab-hardware unload-uvm")
    run_tasks(host, [role("cdi_specs")])
    assert exists(host, "/dev/nvidia-uvm")
    assert host.read(NVIDIA_SPEC) == before


def test_a_stopped_persistenced_is_named_and_its_return_needs_no_restart(host):
    def daemons():
        return host.run("pgrep --oldest --exact dockerd").stdout

    host.run("systemctl start nvidia-persistenced; systemctl start nvidia-cdi-refresh")
    running = daemons()
    host.run("systemctl stop nvidia-persistenced")
    assert SOCKET in try_node(host)
    assert run_tasks(host, [TAKE_INVENTORY]).says(f"{SOCKET} is missing")
    host.run("systemctl start nvidia-persistenced")
    eventually(lambda: reaches(host), "the socket to reach the repo's daemon")
    assert daemons() == running
    host.run("systemctl stop nvidia-persistenced; systemctl start nvidia-cdi-refresh")


def test_a_hanging_driver_stops_no_run(host):
    before = host.read(NVIDIA_SPEC)
    host.run("lab-hardware driver hung")
    run = run_tasks(host, [{f"gpugate.host.{module}": {"timeout": 1}} for module in ("cdi_specs", "gpu_inventory")])
    host.run("lab-hardware driver ok")
    assert run.says("gave no answer in 1 s")
    assert {gpu["state"] for gpu in recorded(host)["gpus"]} == {"driver_broken"}
    assert host.read(NVIDIA_SPEC) == before


def test_the_spec_follows_a_driver_that_comes_late(host):
    host.run("lab-hardware uvm-major 1511; lab-hardware delay-nodes 3600")
    host.reboot()
    eventually(lambda: "repeated too quickly" in host.run("journalctl -u nvidia-cdi-refresh").stdout, "the limit")
    host.docker("team", "run --rm busybox true")

    host.run("lab-hardware release-nodes")
    eventually(lambda: "major: 1511" in host.read(NVIDIA_SPEC), "the new spec")
    eventually(lambda: reaches(host) and reaches(host, "/dev/nvidia-uvm"), "the grant to work")
    eventually(lambda: "nvidia" not in host.run("systemctl --failed").stdout, "NVIDIA's units to recover")
    host.run("systemctl is-active nvidia-cdi-refresh.path")


def test_a_driver_mismatch_keeps_spec_and_grants_and_lets_a_revocation_through(host):
    before = host.read(NVIDIA_SPEC)
    host.run("lab-hardware driver mismatch")
    assert converge(host, [CARD]).says("Driver/library version mismatch")
    inventory = recorded(host)
    assert [gpu["state"] for gpu in inventory["gpus"]] == ["driver_broken", "driver_broken"]
    assert "Reboot" in inventory["problems"][0]
    assert host.read(NVIDIA_SPEC) == before
    assert reaches(host)
    assert "gpugate: " in host.docker("team", f"run --rm --device {OTHER_CARD} busybox true", check=False).stderr

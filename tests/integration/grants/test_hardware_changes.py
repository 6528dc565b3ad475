"""The hardware changes with no Ansible run, and the toolkit writes the spec anew, as its refresh unit would."""

import contextlib

from lab.playbook import converge
from lab.process import eventually
from support.repos import GPU0, GPU1, SLEEPER, audit, exclusive, grant, kernel_verdict, pid_of, stored, use, verdict

REGENERATE = "nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"


@contextlib.contextmanager
def changed(host, change, undo):
    host.run(f"lab-hardware {change} && {REGENERATE}")
    try:
        yield
    finally:
        host.run(f"lab-hardware {undo} && {REGENERATE}")


def await_state(host, repo, device, state):
    eventually(lambda: stored(host)[repo, device]["state"] == state, f"{device} of {repo} to be {state}")


def test_a_grant_that_moves_onto_a_reserved_card_is_suspended(host):
    grants = {"g": [exclusive(GPU0)], "g-x": [GPU1]}
    grant(host, grants, on_revoke="stop")
    reserved = stored(host)["g", GPU0]["cards"][0]
    host.docker("g", f"run -d --name job --device {GPU0} {SLEEPER}")

    with changed(host, "swap-indexes", "swap-indexes"):
        await_state(host, "g-x", GPU1, "suspended")
        why = f"{reserved} is reserved for repo g"
        assert why in use(host, "g-x", GPU1, "/dev/nvidia0")
        assert why in " ".join(host.run("gpugate list").stdout.split())
        assert kernel_verdict(host, "g-x", "/dev/nvidia0") == "fenced"
        assert ("suspend", "g-x") in [(entry["event"], entry["repo"]) for entry in audit(host)[-2:]]

        rerun = grant(host, grants, on_revoke="stop")
        assert (rerun.changed, rerun.says(why)) == (0, True)
        assert pid_of(host, "g", "job")
        assert verdict(host.docker("g", "exec job cat /dev/nvidia0", check=False)) == "open"

    await_state(host, "g-x", GPU1, "active")
    assert use(host, "g", GPU0, "/dev/nvidia0") == "open"


def test_the_operator_can_accept_a_move(host):
    grants = {"g": [exclusive(GPU0)], "g-x": [exclusive(GPU1)]}
    grant(host, grants)
    with changed(host, "swap-indexes", "swap-indexes"):
        await_state(host, "g", GPU0, "suspended")
        grant(host, grants, "-e", "gpugate_accept_moved_cards=true")
        assert use(host, "g", GPU0, "/dev/nvidia1") == "open"
        assert kernel_verdict(host, "g", "/dev/nvidia0") == "fenced"


def test_a_stale_spec_gives_nobody_a_reserved_card(host):
    grant(host, {"g": [exclusive(GPU0)], "g-x": [GPU1]})
    host.run("lab-hardware swap-minors")
    try:
        await_state(host, "g-x", GPU1, "suspended")
        assert kernel_verdict(host, "g-x", "/dev/nvidia1") == "fenced"

        host.run(REGENERATE)
        await_state(host, "g", GPU0, "active")
        assert use(host, "g", GPU0, "/dev/nvidia1") == "open"
        assert kernel_verdict(host, "g", "/dev/nvidia0") == "fenced"
    finally:
        host.run(f"lab-hardware swap-minors && {REGENERATE}")


def test_a_vanished_device_keeps_its_grant_and_the_host_converges(host):
    repos = [{"name": "g", "grants": [GPU0]}, {"name": "g-x", "grants": [exclusive(GPU1)]}]
    grant(host, {"g-x": [exclusive(GPU1)]})
    with changed(host, "remove-card 1", "restore-card 1"):
        assert converge(host, {"gpugate_repos": repos}).says(f"The grant of {GPU1} to repo g-x is missing")
        assert "is missing" in use(host, "g-x", GPU1, "/dev/nvidia1")
        assert use(host, "g", GPU0, "/dev/nvidia0") == "open"
    await_state(host, "g-x", GPU1, "active")
    assert use(host, "g-x", GPU1, "/dev/nvidia1") == "open"


def test_mig_instances_of_one_card_are_reserved_apart(host):
    first, second = "nvidia.com/gpu=0:0", "nvidia.com/gpu=0:1"
    with changed(host, "mig on", "mig off"):
        grant(host, {"g": [exclusive(first)], "g-x": [exclusive(second)]})
        nodes = {
            repo: host.docker(repo, f"run --rm --device {name} busybox sh -c 'ls /dev/nvidia-caps/*'").stdout.split()[0]
            for repo, name in {"g": first, "g-x": second}.items()
        }
        assert use(host, "g", first, nodes["g"]) == "open"
        assert kernel_verdict(host, "g", nodes["g-x"]) == "fenced"
        whole = grant(host, {"g": [exclusive(first)], "g-x": ["nvidia.com/gpu=all"]}, check=False)
        assert whole.says("both reach card")


def test_a_driver_that_never_answers_blocks_no_revocation(host):
    grant(host, {"g": [GPU0], "g-x": [exclusive(GPU1)]})
    information = host.run("ls /proc/driver/nvidia/gpus/*/information").stdout.split()[0]
    host.run(f"mkfifo /tmp/silent && mount --bind /tmp/silent {information}")
    try:
        grant(host, {"g-x": [exclusive(GPU1)]})
    finally:
        host.run(f"umount --lazy {information}")
    assert kernel_verdict(host, "g", "/dev/nvidia0") == "fenced"
    assert use(host, "g-x", GPU1, "/dev/nvidia1") == "open"


def test_the_fence_follows_a_new_major_number(host):
    grant(host, {"g": [GPU0]})
    assert kernel_verdict(host, "g", "/dev/nvidia-uvm") == "open"
    with changed(host, "uvm-major 1511", "uvm-major 1509"):
        eventually(lambda: use(host, "g", GPU0, "/dev/nvidia-uvm") == "open", "the fence to follow")
        assert kernel_verdict(host, "g-x", "/dev/nvidia-uvm") == "fenced"


def test_nodes_that_come_after_the_daemon_are_let_in(host):
    grant(host, {"g": [exclusive(GPU0)]})
    host.run("lab-hardware delay-nodes 600")
    host.reboot()
    assert host.docker("g", "run --rm busybox echo cpu work").stdout == "cpu work\n"
    assert "is missing" in use(host, "g", GPU0, "/dev/nvidia0")

    host.run("lab-hardware delay-nodes 0 && lab-hardware release-nodes")

    eventually(lambda: use(host, "g", GPU0, "/dev/nvidia0") == "open", "the late card")
    assert kernel_verdict(host, "g", "/dev/nvidia1") == "fenced"

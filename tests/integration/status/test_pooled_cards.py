"""A pool of two MIG instances and a whole card, as `top`, `list` and `why` show it. The tests run in order."""

import pytest

from lab.playbook import converge
from lab.process import eventually
from support.pool_host import QUEUED, await_holders, holders, shell, variables
from support.repos import GPU1, SLEEPER

INSTANCES = ("nvidia.com/gpu=0:0", "nvidia.com/gpu=0:1")


@pytest.fixture(scope="module")
def host(restore):
    host = restore("pooled-cards")
    host.run("lab-hardware mig on")
    converge(host, variables(devices=[*INSTANCES, GPU1]))
    host.load_busybox("a")
    yield host
    assert "Traceback" not in host.run("journalctl -u gpugate-warden").stdout


def gpugate(host, arguments):
    return " ".join(host.run(f"gpugate {arguments}", user="alice").stdout.split())


def test_memory_that_nobody_owns_keeps_its_card_or_instance_out_of_the_pool(host):
    host.run("lab-hardware leak 0 9000; lab-hardware leak 1 62000")
    assert f"The card {GPU1} has 62000 MiB of memory in use" in gpugate(host, "top")
    assert f"The card {INSTANCES[0]} has 9000 MiB of memory in use" in gpugate(host, "list")
    shell(host, "a", f"docker run -d --name first {QUEUED} {SLEEPER}")
    await_holders(host, "first")
    assert holders(host) == {"first": [INSTANCES[1]]}
    eventually(lambda: "gpu=0:1 a first alice" in gpugate(host, "top"), "the job in the sample")
    assert "gpu=0:1 A100-SXM4-80GB 3g.40gb unknown 0.0 / 39 GiB 27 C 67 W ok (pool) a" in gpugate(host, "top")


def test_why_a_job_waits_was_cancelled_or_did_not_start(host):
    for name, command in {"typo": "busybox pyhton", "regretted": SLEEPER}.items():
        shell(host, "a", f"docker run -d --rm --name {name} {QUEUED} {command}")
    assert "waits at place 2 of its repo's queue, because" in gpugate(host, "why regretted")
    shell(host, "a", "docker stop regretted")
    assert "left the queue, because alice stopped it before its turn" in gpugate(host, "why regretted")
    host.run("lab-hardware idle 1")
    eventually(lambda: "removed, as --rm asks" in gpugate(host, "why typo"), "the start and the removal")
    assert '"pyhton": executable file not found' in gpugate(host, "why typo").partition("did not start: ")[2]

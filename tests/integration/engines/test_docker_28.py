"""Docker 26 is upgraded to 28 under a job, on each image store. Then the newest clients do their work on it."""

import json
import os
import warnings

import pytest
from integration.gate.conftest import DATASETS
from integration.gate.test_binds_and_ports import *  # noqa: F403
from integration.gate.test_ordinary_work import silent_since, test_same_as_direct  # noqa: F401

from lab import Host, next_engine, snapshot
from lab.playbook import converge
from lab.process import eventually
from support.gate_host import GPU, VARIABLES, await_output, in_background, shell
from support.pool_host import OPEN, QUEUED, REPORT, declare
from support.repos import GPU0, GPU1, SLEEPER, exclusive, grant, kernel_verdict, main_pids, pid_of, set_up, use

ENGINE = "gpugate-engine@alpha"
DRIVERS = {"classic": "overlay2", "containerd": "overlayfs"}
# The job opens its card all the time, so its log shows a fence that closed even for a moment.
JOB = f"--init --name trainer --device {GPU} busybox sh -c 'while :; do true < /dev/nvidia0; usleep 100000; done'"
# apt runs this with its lock held, for longer than the warden needs to notice the new programs.
LINGER = f"-o DPkg::Post-Invoke::='sleep 7; systemctl show -P MainPID {ENGINE} > /tmp/during'"


@pytest.fixture(scope="module", params=DRIVERS)
def store(request):
    return request.param


@pytest.fixture(scope="module")
def host(store):
    host = Host("docker28")
    try:
        snapshot.restore(host).run(DATASETS)
        converge(host, VARIABLES | {"gpugate_image_store": store})
        host.load_busybox("alpha")
        shell(host, f"docker run -d {JOB}; docker inspect -f '{{{{.State.Pid}}}}' trainer > /tmp/job")
        in_background(host, "watcher", "docker events")
        host.run(f"systemctl show -P MainPID {ENGINE} > /tmp/before")
        next_engine.bring_packages(host)
        host.run(f"{next_engine.UPGRADE} {LINGER}", timeout=300)
        # No run follows the upgrade.
        eventually(lambda: not host.docker("alpha", "run --rm --net none busybox true", check=False).code, "a start")
        if next_engine.has_clients() or os.environ.get("CI") == "true":
            next_engine.install_clients(host)
        else:
            warnings.warn("No micromamba here: Debian's clients stand in for CLI 29 and Compose 5.", stacklevel=1)
        yield host
    finally:
        host.destroy()


def major(host, command):
    return int(shell(host, command).stdout.lstrip("v").partition(".")[0])


def test_the_engine_is_the_new_one_on_the_chosen_store(host, store):
    assert major(host, "docker version -f '{{.Server.Version}}'") >= 28
    assert major(host, "containerd --version | cut -d ' ' -f 3") >= 2
    assert shell(host, "docker info -f '{{.Driver}}'").stdout.strip() == DRIVERS[store]


def test_the_clients_are_the_newest(host):
    if not next_engine.has_clients():
        pytest.skip("Install micromamba, which fetches CLI 29 and Compose 5.")
    assert major(host, "docker version -f '{{.Client.Version}}'") == 29
    # conda-forge's Compose calls its version "dev".
    assert "/usr/local/lib/docker/cli-plugins/docker-compose" in shell(host, "docker info").stdout


def test_the_warden_waited_for_apt_and_the_job_ran_on(host):
    assert host.read("/tmp/during") == host.read("/tmp/before")
    assert pid_of(host, "alpha", "trainer") == int(host.read("/tmp/job"))
    opens = shell(host, "docker logs trainer").stderr.splitlines()
    assert {line.rpartition(": ")[2] for line in opens} == {"No such device or address"}
    assert "No such device" in shell(host, "docker exec trainer cat /dev/nvidia0", check=False).output


def test_a_granted_card_works_and_another_is_refused_and_fenced(host):
    host.load_busybox("beta")
    assert use(host, "alpha", GPU, "/dev/nvidia0") == "open"
    assert f"no grant for {GPU}" in use(host, "beta", GPU, "/dev/nvidia0")
    assert kernel_verdict(host, "beta", "/dev/nvidia0") == "fenced"


def test_docker_info_lists_the_repos_own_devices(host):
    ask = "curl -s --unix-socket /run/gpugate/{}alpha.sock http://docker/info"
    direct, gated = (json.loads(host.run(ask.format(folder)).stdout)["DiscoveredDevices"] for folder in ("engine/", ""))
    assert "nvidia.com/gpu=1" in {device["ID"] for device in direct}
    assert {device["ID"] for device in gated} == {GPU, "nvidia.com/gpu=all"}


def test_a_run_mends_a_daemon_too_and_a_repo_keeps_its_store(host, store):
    """A patch release cuts no session. The other store is declared meanwhile, which is for new repos alone."""
    (other,) = set(DRIVERS) - {store}
    variables = {name.removeprefix("gpugate_"): value for name, value in VARIABLES.items()} | {"image_store": other}
    repos, before = [*variables.pop("repos"), {"name": "new"}], main_pids(host, ENGINE)
    in_background(host, "session", "docker exec trainer sh -c 'echo in; mkfifo /leave; cat /leave'")
    await_output(host, "session", "in")
    host.run("cp /usr/bin/containerd /usr/bin/patched; mv /usr/bin/patched /usr/bin/containerd")

    assert set_up(host, repos, **variables).says("restarts it once no client is connected")
    assert main_pids(host, ENGINE) == before

    host.run("systemctl stop gpugate-warden; pkill -f 'logs -f quie[t]' || true")
    shell(host, "docker exec trainer sh -c 'echo out > /leave'")
    assert await_output(host, "session", "exit") == "in\nout\nexit 0\n"
    assert set_up(host, repos, "-v", **variables).says(f"restart {ENGINE}")
    assert pid_of(host, "alpha", "trainer") == int(host.read("/tmp/job"))
    drivers = [host.docker(repo, "info -f '{{.Driver}}'").stdout.strip() for repo in ("alpha", "beta", "new")]
    assert drivers == [DRIVERS[store], DRIVERS[store], DRIVERS[other]]


def test_a_handover_stops_the_job(host):
    grant(host, {"alpha": [], "beta": [exclusive(GPU)]}, on_revoke="stop", revoke_grace_seconds=1)
    assert not pid_of(host, "alpha", "trainer")
    assert kernel_verdict(host, "alpha", "/dev/nvidia0") == "fenced"
    assert use(host, "beta", GPU, "/dev/nvidia0") == "open"


def test_the_pool_gives_a_container_another_card_at_its_next_start(host):
    repos = [{"name": name, "pool": {"cards": 2}} for name in ("alpha", "beta")]
    declare(host, {"gpugate_repos": repos, "gpugate_pool": {"devices": [GPU0, GPU1]}})
    assert "nvidia0" in shell(host, f"docker run --name again {QUEUED} busybox sh -c '{REPORT}'").stdout
    host.docker("beta", f"run -d --name rival {QUEUED} {SLEEPER}")
    assert shell(host, "docker start -a again").stdout == f"cat: can't open '/dev/nvidia1': {OPEN}\n"
    host.docker("beta", "rm -f rival")
    grant(host, {"alpha": [], "beta": [exclusive(GPU)]})


def test_a_service_comes_back_with_a_late_driver(host):
    host.docker("beta", f"run -d --name service --restart unless-stopped --device {GPU} {SLEEPER}")
    host.run("lab-hardware delay-nodes 3600")
    host.reboot()
    assert not pid_of(host, "beta", "service")
    host.run("lab-hardware release-nodes")
    eventually(lambda: pid_of(host, "beta", "service"), "the service")
    assert "No such device" in host.docker("beta", "exec service cat /dev/nvidia0", check=False).output

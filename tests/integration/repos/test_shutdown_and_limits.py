"""A container shows the order of a shutdown and where limits are set. `make test-vm` shows them acting."""

import pytest

from lab.playbook import converge
from lab.process import eventually
from support.repos import GPU0, SLEEPER, grant, kernel_verdict, pid_of, set_up, use
from support.shutdown import assert_a_reboot_lets_jobs_save

TEAM = {"name": "my-team", "grants": [GPU0]}


@pytest.fixture(scope="module")
def host(restore):
    host = restore("limits")
    converge(host, {"gpugate_repos": [TEAM | {"limits": {"memory": "400M", "pids": 100}}]})
    host.load_busybox("my-team")
    return host


def shared_mebibytes(host):
    return int(host.docker("my-team", "run --rm --net none --ipc host busybox df -m /dev/shm").stdout.split()[-5])


def test_a_reboot_lets_jobs_save_and_brings_them_back(host):
    assert_a_reboot_lets_jobs_save(host, "my-team")


def test_a_build_step_runs_in_the_repos_cgroup_or_not_at_all(host):
    host.write("/tmp/build/Dockerfile", "FROM busybox\nRUN sleep 987 || true\n")
    build = "DOCKER_HOST=unix:///run/gpugate/my-team.sock docker build --no-cache --cgroup-parent elsewhere /tmp/build"
    assert "gpugate:" in host.run(f"DOCKER_BUILDKIT=0 {build}", check=False).output

    assert "permission" in host.run(build, check=False).output

    host.run(f"systemd-run --unit build -p RemainAfterExit=yes env {build.replace('--cgroup-parent elsewhere', '')}")
    step = eventually(lambda: host.run("pgrep -xf 'sleep 987'", check=False).stdout, "the step").strip()
    assert "0::/gpugate.slice/gpugate-my.team.slice/" in host.read(f"/proc/{step}/cgroup")
    host.run(f"kill {step}")
    eventually(lambda: host.run("systemctl show -P SubState build").stdout == "exited\n", "the build to succeed")


def test_containers_under_a_process_limit_are_fenced_and_stopped_like_any_other(host):
    host.docker("my-team", f"run -d --name job --ipc host --device {GPU0} {SLEEPER}")
    assert "/gpugate-my.team.slice/gpugate-view@my-team.service/jobs/" in host.read(
        f"/proc/{pid_of(host, 'my-team', 'job')}/cgroup"
    )
    assert use(host, "my-team", GPU0, "/dev/nvidia0") == "open"
    assert kernel_verdict(host, "my-team", "/dev/nvidia1") == "fenced"
    assert shared_mebibytes(host) == 200

    assert set_up(host, [TEAM | {"limits": {"memory": "300M"}}]).says("since containers are using it (job)")

    assert shared_mebibytes(host) == 200
    assert "No such device" in host.docker("my-team", "exec job cat /dev/nvidia0", check=False).output
    grant(host, {"my-team": []}, on_revoke="stop")
    assert pid_of(host, "my-team", "job") == 0
    set_up(host, [TEAM | {"limits": {"memory": "300M"}}])
    assert shared_mebibytes(host) == 150


def test_within_the_disks_reserve_nothing_is_loaded_or_built_and_jobs_write_on(host):
    def docker(arguments):
        return host.docker("my-team", arguments, check=False)

    host.write("/tmp/context/Dockerfile", "FROM busybox\nRUN echo built > /built\n")
    host.docker("my-team", "build /tmp/context")
    set_up(host, [TEAM], disk_reserve="900T")
    assert "are kept for running jobs" in docker("import /opt/lab/busybox.tar more").stderr
    build = docker("build --no-cache /tmp/context")
    assert (build.code != 0, "507" in build.output) == (True, True), build.output
    assert "pulls, loads and builds are refused" in host.run("gpugate list").stdout
    for allowed in ("run --rm --net none busybox touch /file", "builder prune -f", "system prune -f"):
        host.docker("my-team", allowed)
    set_up(host, [TEAM])
    host.load_busybox("my-team")
    assert host.run("systemctl show -P MemoryMax gpugate.slice").stdout.strip().isdigit()
    host.run("test -s /var/lib/gpugate.ballast")

"""What the gate does for the containers in the queue, and for the clients that wait for them."""

import pytest

from lab.playbook import converge
from lab.process import eventually
from support.pool_host import ANY, QUEUED, await_holders, await_waiting, queue, shell, variables
from support.repos import SLEEPER

BOOK = "/var/lib/gpugate/claims.json"
SOCKET = "/run/gpugate/b.sock"
COMPOSE = """
services:
  train:
    image: trainer
    command: sh -c 'exit 4'
    labels: {gpugate.queue: "true"}
    devices: ["nvidia.com/gpu=any"]
    volumes: ["results:/results", "/scratch"]
volumes: {results: {}}
"""
MANY_WAITERS = f"""
import json, socket, subprocess
waiters = [socket.socket(socket.AF_UNIX) for _ in range(600)]
for waiter in waiters:
    waiter.connect("{SOCKET}")
    waiter.sendall(b"POST /containers/awaited/wait HTTP/1.0\\r\\n\\r\\n")
subprocess.run("docker -H unix://{SOCKET} rm other; docker -H unix:///run/gpugate/a.sock stop hog", shell=True)
print({{json.loads(waiter.makefile().readlines()[-1])["StatusCode"] for waiter in waiters}})
"""


@pytest.fixture(scope="module")
def converged(restore):
    host = restore("waiting")
    declared = variables()
    declared["gpugate_repos"][1]["acts_for_others"] = ["bob"]
    converge(host, declared)
    for repo in "ab":
        host.load_busybox(repo)
    return host


@pytest.fixture
def host(converged):
    """Repo a holds both cards."""
    shell(converged, "a", f"docker run -d --name hog {ANY}:2 {SLEEPER}")
    yield converged
    print(converged.run("gpugate queue; journalctl -u 'gpugate-gate@*' -n 20 -o cat", check=False).output)
    for repo in "ba":
        shell(converged, repo, "docker ps -aq | xargs -r docker rm -f", check=False)
    await_holders(converged)


def post(host, target):
    """Return the status and the body."""
    answer = host.run(f"curl -s -w ' %{{http_code}}' --unix-socket {SOCKET} -X POST 'http://d{target}'").stdout
    return int(answer[-3:]), answer[:-4]


def start_client(host, name, command):
    host.write(f"/tmp/{name}.sh", f"({command}; echo exit $?) > /tmp/{name} 2>&1")
    host.run(f": > /tmp/{name}; systemd-run -E DOCKER_HOST=unix://{SOCKET} sh /tmp/{name}.sh")


def output_of(host, name):
    eventually(lambda: "exit" in host.read(f"/tmp/{name}"), f"{name} to end")
    return host.read(f"/tmp/{name}")


def start_waiter(host, name, job, condition):
    """Return once the gate has the request."""
    curl = f"curl -sv --unix-socket {SOCKET} -X POST http://d/containers/{job}/wait?condition={condition}"
    start_client(host, name, f"{curl} 2> /tmp/{name}.log")
    eventually(lambda: not host.run(f"grep '> POST' /tmp/{name}.log", check=False).code, f"{name} to ask")


def test_the_gate_tells_root_whether_a_member_may_start_a_container(host):
    job = shell(host, "b", f"docker create {QUEUED} busybox true").stdout.strip()
    bob, alice = host.run("id -u bob; id -u alice").stdout.split()
    assert post(host, f"/gpugate/may-start/{job}?uid={bob}") == (204, "")
    assert "is not a member" in post(host, f"/gpugate/may-start/{job}?uid={alice}")[1]
    assert post(host, f"/gpugate/may-start/{'0' * 64}?uid={bob}")[0] == 404


def test_a_wait_for_a_job_that_never_ran_is_an_error_under_every_condition(host):
    conditions = ("not-running", "next-exit", "removed")
    shell(host, "b", f"for job in stopped removed; do docker run -d --name $job {QUEUED} busybox true; done")
    for job in ("stopped", "removed"):
        for condition in conditions:
            start_waiter(host, f"{job}-{condition}", job, condition)
    shell(host, "b", "docker stop stopped; docker rm removed")
    for condition in conditions:
        assert "bob stopped it" in output_of(host, f"stopped-{condition}")
        assert "the container was removed" in output_of(host, f"removed-{condition}")
    late = shell(host, "b", "docker wait stopped", check=False)
    assert (late.code, late.stdout, "bob stopped it" in late.stderr) == (1, "", True)


def test_a_job_with_rm_that_is_over_at_once_gives_its_exit_code(host):
    shell(host, "b", f"docker run -d --rm --name brief {QUEUED} busybox sh -c 'exit 5'")
    start_waiter(host, "plain", "brief", "not-running")
    start_waiter(host, "removal", "brief", "removed")
    start_client(host, "attached", f"docker run --rm --name attached {QUEUED} busybox sh -c 'echo ran; exit 6'")
    await_waiting(host, "brief", "attached")
    shell(host, "a", "docker stop hog")
    assert [output_of(host, name) for name in ("plain", "removal")] == ['{"StatusCode":5}exit 0\n'] * 2
    assert output_of(host, "attached").endswith("ran\nexit 6\n")
    assert shell(host, "b", f"docker run --rm {QUEUED} busybox sh -c 'exit 7'", check=False).code == 7


def test_every_prune_spares_a_queued_job_with_its_network_image_and_volumes(host):
    host.write("/tmp/sweep/compose.yml", COMPOSE)
    made = "docker commit $(docker create busybox) trainer; docker network create spare; docker volume create spare"
    shell(host, "b", f"{made}; docker compose -f /tmp/sweep/compose.yml up -d")
    await_waiting(host, "sweep-train-1")
    pruned = shell(host, "b", "docker system prune -af --filter until=0s --filter label!=keep; docker volume prune -af")
    assert all(f"Deleted {kind}" in pruned.stdout for kind in ("Containers", "Networks:\nspare", "Volumes:\nspare"))
    assert "is in the queue" in shell(host, "b", "docker network rm sweep_default", check=False).stderr
    assert "in use" in shell(host, "b", "docker volume rm -f sweep_results", check=False).stderr

    host.run(f"systemctl stop gpugate-warden; mv {BOOK} /tmp/book; echo '{{' > {BOOK}")
    try:
        shell(host, "b", "docker system prune -af --volumes")
        assert "claims.json" in shell(host, "b", "docker wait sweep-train-1", check=False).stderr
    finally:
        host.run(f"mv /tmp/book {BOOK}; systemctl start gpugate-warden")
    shell(host, "b", "docker rmi -f trainer")
    shell(host, "a", "docker stop hog")
    assert shell(host, "b", "docker wait sweep-train-1").stdout == "4\n"
    host.load_busybox("b")


def test_hundreds_of_waiters_hold_up_no_stop_and_all_hear_the_end(host):
    shell(host, "b", f"for job in awaited other; do docker run -d --name $job {QUEUED} busybox sh -c 'exit 3'; done")
    assert host.run("python3 -", stdin=MANY_WAITERS.encode()).stdout.split() == ["other", "hog", "{3}"]


def test_a_hub_waits_in_a_students_name_and_only_for_as_long_as_it_lives(host):
    run = f"run -d --rm --label gpugate.attended=true {ANY}"
    refused = shell(host, "a", f"docker {run} --label gpugate.for=ada {SLEEPER}", check=False)
    assert "add alice to the repo's `acts_for_others`" in refused.stderr
    for student in ("ada", "grace"):
        command = f"docker -H unix://{SOCKET} {run} --name job-{student} --label gpugate.for={student} {SLEEPER}"
        host.run(f"systemd-run -G -u hub-{student} --uid bob {command}")
        eventually(lambda: student in [each["account"] for each in queue(host)["waiting"]], student)  # noqa: B023
    host.run("systemctl kill -s KILL hub-ada")
    await_waiting(host, "job-grace")
    shell(host, "a", "docker rm -f hog")
    await_holders(host, "job-grace")
    eventually(lambda: "b job-grace grace" in " ".join(host.run("gpugate top").stdout.split()), "her job in the sample")
    assert shell(host, "b", "docker ps -a --format '{{.Names}}'").stdout == "job-grace\n"


def test_a_name_has_a_longest_length(host):
    shell(host, "b", f"docker run -d --name job {QUEUED} busybox true; docker rename job {'n' * 255}")
    for command in (f"create --name {'n' * 256} busybox", f"rename {'n' * 255} {'n' * 256}"):
        assert "at most 255" in shell(host, "b", f"docker {command}", check=False).stderr


def test_the_gate_of_a_daemon_that_has_yet_to_answer_tells_the_installed_engine_s_api(host):
    real = host.run("command -v dockerd").stdout.strip()
    host.write("/usr/local/sbin/dockerd", f"#!/bin/sh\n{real} \"$@\" | sed 's/version [0-9.]*/version 28.1.0/'\n")
    signal = "systemctl kill --kill-whom=main gpugate-engine@b -s"
    host.run(f"chmod +x /usr/local/sbin/dockerd; {signal} STOP; systemctl restart gpugate-gate@b")
    try:
        ping = host.run(f"curl -sI -A Docker-Client/28 --unix-socket {SOCKET} http://d/_ping").stdout
    finally:
        host.run(f"rm /usr/local/sbin/dockerd; {signal} CONT")
    assert "Api-Version: 1.49" in ping

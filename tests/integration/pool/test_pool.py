"""Members take the pool's two cards with stock Docker, now or in turn."""

import itertools
import random

import pytest

from lab.playbook import converge
from lab.process import eventually
from support.pool_host import (
    ANY,
    MEMBERS,
    OPEN,
    QUEUED,
    REPORT,
    await_holders,
    await_waiting,
    declare,
    holders,
    open_cards,
    queue,
    shell,
    variables,
)
from support.repos import GPU0, GPU1, SLEEPER, audit, kernel_verdict, pid_of

COMPOSE = """
services:
  train:
    image: busybox
    network_mode: none
    command: ls /dev/nvidia0 /dev/nvidia1
    devices: ["nvidia.com/gpu=any:2"]
"""
# It says when it began and ended, by the clock that all containers share.
RACER = f"sh -c 'cat /proc/uptime; {REPORT}; usleep 200000; cat /proc/uptime'"


@pytest.fixture(scope="module")
def converged(restore):
    host = restore("pool")
    converge(host, variables(max_time="24h"))
    for repo in MEMBERS:
        host.load_busybox(repo)
    return host


@pytest.fixture
def host(converged):
    yield converged
    print(converged.run("gpugate queue; journalctl -u gpugate-warden -n 30 -o cat", check=False).output)
    converged.run("lab-hardware load 0 0; systemctl start gpugate-warden")
    for repo in MEMBERS:
        shell(converged, repo, "docker ps -aq | xargs -r docker rm -f", check=False)
    await_holders(converged)


def in_background(host, repo, name, command):
    script = f"({command}; echo exit $?) > /tmp/{name} 2>&1"
    host.write(f"/tmp/{name}.sh", script)
    host.run(f"systemd-run --uid {MEMBERS[repo]} -E DOCKER_HOST=unix:///run/gpugate/{repo}.sock sh /tmp/{name}.sh")


def outcome(host, name):
    eventually(lambda: "exit" in host.read(f"/tmp/{name}"), f"{name} to end")
    return host.read(f"/tmp/{name}")


def audit_once_released(host, container):
    """The pool's own events reach the log some seconds late."""
    eventually(lambda: ("release", container) in [(e["event"], e.get("container")) for e in audit(host)], "the log")
    return audit(host)


def stop_reason(host, container):
    reasons = lambda: [e["reason"] for e in audit(host) if e["event"] == "stop" and e["container"] == container]  # noqa: E731
    return eventually(reasons, f"the stop of {container}")[-1]


def test_a_container_has_its_card_alone_and_for_as_long_as_it_runs(host):
    assert kernel_verdict(host, "a", "/dev/nvidia0") == "fenced"
    told = shell(host, "a", f"docker run -d --name one {ANY} {SLEEPER}; docker run -d --name two {ANY} {SLEEPER}")
    assert "stopped 1d after it gets its cards" in told.stderr
    for name, node in (("one", "/dev/nvidia0"), ("two", "/dev/nvidia1")):
        assert shell(host, "a", f"docker exec {name} sh -c '{REPORT}'").stdout == f"cat: can't open '{node}': {OPEN}\n"
    assert (open_cards(host, "a"), open_cards(host, "b")) == ({0, 1}, set())
    assert "2 of 2 cards claimed" in host.run("gpugate list").stdout
    assert "(pool) a until" in host.run("gpugate top --once", user="bob").stdout

    refusal = shell(host, "b", f"docker run --rm {ANY} busybox true", check=False).stderr
    assert f"{GPU0} is held by container one of repo a (alice) until {queue(host)['claims'][0]['until']}" in refusal
    assert "--label gpugate.queue=true" in refusal
    assert shell(host, "b", "docker ps -aq").stdout == ""
    assert "may hold only 1 card" in shell(host, "b", f"docker create {QUEUED}:2 busybox", check=False).stderr

    host.run(f"kill -9 {pid_of(host, 'a', 'one')}")
    eventually(lambda: open_cards(host, "a") == {1}, "the fence to close")
    shell(host, "b", f"docker run -d --name three {ANY} {SLEEPER}")
    shell(host, "a", "docker stop two; docker start one")
    assert holders(host) == {"three": [GPU0], "one": [GPU1]}
    assert f"nvidia1': {OPEN}" in shell(host, "a", f"docker exec one sh -c '{REPORT}'").stdout
    assert '["nvidia.com/gpu=any"]' in shell(host, "a", "docker inspect -f '{{json .HostConfig}}' one").stdout


def test_compose_and_a_translated_count_get_cards_too(host):
    host.write("/tmp/compose.yml", COMPOSE)
    assert "exited with code 0" in shell(host, "c", "docker compose -f /tmp/compose.yml up").output
    counted = shell(host, "a", f"docker run --rm --net none --gpus 2 busybox sh -c '{REPORT}'")
    assert counted.stdout.count(OPEN) == 2
    assert "became --device nvidia.com/gpu=any:2" in counted.stderr
    missing = shell(host, "a", f"docker run --rm {ANY} busybox no-such-program", check=False)
    assert missing.code == 127


def test_a_restart_keeps_the_card_from_those_who_wait(host):
    shell(host, "a", f"docker run -d --name service --restart always {ANY}:2 {SLEEPER}")
    shell(host, "b", f"docker run -d --name job {QUEUED} busybox true")
    pid = pid_of(host, "a", "service")
    host.run(f"kill -9 {pid}")
    eventually(lambda: pid_of(host, "a", "service") not in (0, pid), "the restart policy")
    assert shell(host, "a", f"docker restart service; docker exec service sh -c '{REPORT}'").stdout.count(OPEN) == 2
    await_waiting(host, "job")
    shell(host, "a", "docker stop service")
    assert shell(host, "b", "docker wait job").stdout == "0\n"


def test_clients_wait_their_turn_or_leave_the_queue(host):
    shell(host, "a", f"docker run -d --name hog {ANY}:2 {SLEEPER}")
    names = ["piped", "stopped", "removed", "interrupted"]
    for count, name in enumerate(names, 1):
        run = f"echo streamed | docker run --rm -i --name {name} {QUEUED} busybox sh -c 'cat; exit 7'"
        in_background(host, "b", name, run)
        await_waiting(host, *names[:count])
    shell(host, "c", f"docker run -d --name detached {QUEUED} busybox sh -c 'exit 3'; docker container prune -f")
    in_background(host, "c", "waiter", "docker wait detached")
    assert "it is behind container piped of repo b" in host.run("gpugate queue", user="bob").stdout

    shell(host, "b", "docker stop stopped; docker rm removed")
    host.run("kill -INT $(pgrep -u bob -f '^docker run .* interrupted ')")
    assert "has left the queue: bob stopped it" in outcome(host, "stopped")
    assert "has left the queue: the container was removed" in outcome(host, "removed")
    assert "exit 0" not in outcome(host, "interrupted")
    await_waiting(host, "piped", "detached")

    shell(host, "a", "docker rm -f hog")
    assert outcome(host, "piped").endswith("streamed\nexit 7\n")
    assert outcome(host, "waiter") == "3\nexit 0\n"
    assert shell(host, "b", "docker ps -aq").stdout == ""


def test_a_card_in_use_outside_the_gate_is_not_free_and_time_is_limited(host):
    host.run("systemd-run --unit outsider --uid bob sleep 999")
    host.run("lab-hardware process 0 $(systemctl show -P MainPID outsider)")
    try:
        eventually(lambda: queue(host)["devices"][0]["unusable"] or host.run("echo > /run/gpugate/load/request").code)
        shell(host, "a", f"docker run -d --name brief --restart always --label gpugate.time=3s {ANY} {SLEEPER}")
        assert holders(host) == {"brief": [GPU1]}
        assert "outside the gate, by bob" in shell(host, "c", f"docker run {ANY}:2 busybox true", check=False).stderr
    finally:
        host.run("systemctl stop outsider")
    assert "its label gpugate.time is 3s" in stop_reason(host, "brief")
    await_holders(host)
    assert not pid_of(host, "a", "brief")
    assert "gpugate.time is 3s" in shell(host, "a", "gpugate why brief").stdout
    assert "alice" in host.run("gpugate usage --by account").stdout


def test_a_run_spares_claims_and_takes_back_what_it_names(host):
    watcher = "--init busybox sh -c 'while :; do true < /dev/nvidia0; usleep 20000; done'"
    shell(host, "a", f"docker run -d --name busy {ANY} {watcher}")
    shell(host, "b", f"docker run -d --name idle {ANY} {SLEEPER}")
    host.run("lab-hardware load 0 90")
    declare(host, variables(idle_time="2s"))
    eventually(
        lambda: (
            [claim["container"] for claim in queue(host)["claims"] if claim["idle_until"]] == ["idle"]
            or host.run("echo > /run/gpugate/load/request").code
        )
    )
    assert set(holders(host)) == {"busy", "idle"}
    shell(host, "c", f"docker run -d --name heir {QUEUED} {SLEEPER}")
    assert "another job was waiting" in stop_reason(host, "idle")
    await_holders(host, "busy", "heir")

    declare(host, variables(devices=[GPU0]) | {"gpugate_on_revoke": "stop"})
    assert "was taken out of the pool" in stop_reason(host, "heir")
    assert {line.rpartition(": ")[2] for line in shell(host, "a", "docker logs busy").stderr.splitlines()} == {OPEN}
    declare(host, variables())
    events = [entry["event"] for entry in audit_once_released(host, "heir") if entry.get("container") == "heir"]
    assert {"queue", "claim", "stop"} <= set(events)


def test_the_repo_that_holds_less_goes_first_and_max_time_ends_its_turn(host):
    shell(host, "a", f"docker run -d --name long {ANY} {SLEEPER}")
    shell(host, "c", f"docker run -d --name ending {ANY} {SLEEPER}")
    declare(host, variables(max_time="3s"))
    try:
        shell(host, "a", f"docker run -d --name earlier {QUEUED} busybox true")
        shell(host, "b", f"docker run -d --name later {QUEUED} {SLEEPER}")
        shell(host, "c", "docker rm -f ending")
        assert "the pool's max_time is 3s" in stop_reason(host, "later")
        assert shell(host, "a", "docker wait earlier").stdout == "0\n"
        await_holders(host, "long")
    finally:
        declare(host, variables())
    claims = [entry["container"] for entry in audit_once_released(host, "earlier") if entry["event"] == "claim"]
    assert claims[-2:] == ["later", "earlier"]


def test_with_the_warden_down_jobs_go_on_and_no_card_is_given(host):
    shell(host, "a", f"docker run -d --name job {ANY} {SLEEPER}")
    host.run("systemctl stop gpugate-warden")
    assert (
        "warden, which does not answer" in shell(host, "b", f"docker run --rm {ANY} busybox true", check=False).stderr
    )
    assert OPEN in shell(host, "a", f"docker exec job sh -c '{REPORT}'").stdout
    assert "is not running" in host.run("gpugate queue").stdout


def test_forty_containers_race_for_two_cards_while_the_warden_and_a_gate_are_killed(host):
    pick = random.Random(0)
    jobs = [
        (repo, f"job{n}", 2 if repo != "b" and pick.random() < 0.2 else 1)
        for n, repo in zip(range(40), itertools.cycle(MEMBERS))
    ]
    for repo in MEMBERS:
        own = [(name, count) for each, name, count in jobs if each == repo]
        creates = [f"docker create --name {name} {QUEUED}:{count} busybox {RACER}" for name, count in own]
        shell(host, repo, "\n".join(creates))
        # A start that got no answer may have been taken, so only a container that has not run is asked for again.
        unstarted = "[ $(docker inspect -f '{{.State.Status}}' $job) = created ]"
        start = f"until docker start $job; do sleep 3; {unstarted} || break; done"
        host.write(f"/tmp/race-{repo}.loop", f"for job in {' '.join(name for name, _count in own)}; do {start}; done")
    for repo in MEMBERS:
        in_background(host, repo, f"race-{repo}", f"sh /tmp/race-{repo}.loop")

    def finished():
        return int(
            host.run(
                "grep -l '\"HasBeenStartedBefore\":true' /srv/gpugate/*/docker/containers/*/config.v2.json | wc -l"
            ).stdout
        )

    for count, unit in ((1, "gate@b"), (4, "warden"), (15, "warden"), (20, "gate@a"), (28, "warden")):
        eventually(lambda count=count: finished() >= count, f"{count} starts")
        host.run(f"systemctl kill --kill-whom=main -s KILL gpugate-{unit}")
    eventually(lambda: finished() == len(jobs), "every job", timeout=120)
    await_holders(host)

    spans = {"0": [], "1": []}
    for repo in MEMBERS:
        own = {name: count for each, name, count in jobs if each == repo}
        logs = shell(host, repo, f"for job in {' '.join(own)}; do docker logs $job; echo; done").stdout.strip()
        for count, log in zip(own.values(), logs.split("\n\n"), strict=True):
            begin, *tries, end = log.splitlines()
            assert [line.endswith(OPEN) for line in tries] == [True] * count, "it did not run once, on its cards"
            for line in tries:
                spans[line.partition("/dev/nvidia")[2][0]].append((float(begin.split()[0]), float(end.split()[0])))
    for card in spans.values():
        assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(sorted(card)))
    assert not any(open_cards(host, repo) for repo in MEMBERS)


def test_the_queue_and_a_service_s_claim_outlast_a_reboot(host):
    shell(host, "a", f"docker run -d --name service --restart on-failure:3 {ANY} {SLEEPER}")
    shell(host, "a", f"docker run -d --name hog {ANY} {SLEEPER}")
    job = f"--rm -v /srv/gpugate/b/workspace:/out {QUEUED} busybox sh -c"
    shell(host, "b", f'for n in $(seq 20); do docker run -d {job} "echo $n >> /out/done"; done')
    assert len(queue(host)["waiting"]) == 20
    host.reboot()
    eventually(lambda: not host.run("grep -x 20 /srv/gpugate/b/workspace/done", check=False).code, "the jobs", 120)
    assert host.read("/srv/gpugate/b/workspace/done").split() == [str(n) for n in range(1, 21)]
    eventually(lambda: pid_of(host, "a", "service"), "the service")
    assert f"nvidia0': {OPEN}" in shell(host, "a", f"docker exec service sh -c '{REPORT}'").stdout
    eventually(lambda: not shell(host, "b", "docker ps -aq").stdout, "--rm")


def test_two_repos_share_a_card_and_the_driver_s_cap_comes_before_each_start(host):
    declare(host, variables(parts=True))
    part = f"--label gpugate.part=10G {ANY}"
    assert "nothing caps its memory" in shell(host, "a", f"docker run --rm {part} busybox true").stderr
    assert "2 x A100-SXM4-80GB" in shell(host, "a", f"docker create -l gpugate.model=H100 {ANY} busybox", False).stderr
    host.run("lab-hardware driver-version 615.10")
    converge(host, variables(parts=True))
    try:
        creation = f"docker rm $(docker create {part} busybox)"
        eventually(
            lambda: host.run("gpugate top --once") and "caps it at 10G" in shell(host, "a", creation).stderr, "615"
        )
        for repo in "ab":
            shell(host, repo, f"docker run -d --name part-{repo} --restart always {part} {SLEEPER}")
        assert holders(host) == {"part-a": [GPU0], "part-b": [GPU0]}
        assert (open_cards(host, "a"), open_cards(host, "b")) == ({0}, {0})

        pid = pid_of(host, "a", "part-a")
        host.run(f"kill -9 {pid}")
        pid = eventually(lambda: (new := pid_of(host, "a", "part-a")) != pid and new, "the restart policy")
        card, cgroup = (
            "$(nvidia-smi -L | grep -om1 'GPU-[^)]*')",
            f"/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/{pid}/cgroup)",
        )
        assert "10240 MiB" in host.run(f"nvidia-smi memory-limits --get -i {card} -n {cgroup}").stdout

        host.run("touch /var/lib/lab/no-caps")
        failed = shell(host, "c", f"docker run --rm {part} busybox echo it ran", check=False)
        assert (failed.stdout, "did not cap this container" in failed.stderr) == ("", True)
    finally:
        host.run("rm -f /var/lib/lab/no-caps")


def test_a_borrower_saves_its_work_for_the_owner_and_then_runs_again(host):
    declared = variables(devices=[GPU1])
    declared["gpugate_repos"][0]["grants"] = [{"device": GPU0, "exclusive": True, "lend_idle": True}]
    declare(host, declared)
    shell(host, "c", f"docker run -d --name regular {ANY} {SLEEPER}")
    script = '[ -e /saved ] && exit 7; trap "cat /dev/nvidia0 2>/saved; exit" TERM; echo up; sleep 1h & wait'
    in_background(
        host, "b", "borrower", f"docker run --rm --name borrower -l gpugate.preemptible {ANY} busybox sh -c '{script}'"
    )
    eventually(lambda: "up\n" in host.run("cat /tmp/borrower", check=False).stdout, "the borrower")

    shell(host, "a", f"docker run -d --name owner --net none --device {GPU0} {SLEEPER}")
    await_waiting(host, "borrower")
    assert OPEN in shell(host, "b", "docker cp borrower:/saved - | tar -xO").stdout
    assert (open_cards(host, "a"), open_cards(host, "b")) == ({0}, set())
    shell(host, "a", "docker stop owner")
    assert outcome(host, "borrower").endswith("exit 7\n")
    assert shell(host, "b", "docker ps -aq").stdout == ""

"""The queue on a host where things go wrong."""

import pytest

from lab.playbook import converge
from lab.process import eventually
from support.pool_host import ANY, MEMBERS, QUEUED, await_holders, await_waiting, declare, queue, shell, variables
from support.repos import GPU0, GPU1, SLEEPER, audit, pid_of


def declared(**terms):
    every = variables(**terms)
    every["gpugate_repos"][0]["ports"] = "8000-8009"
    return every


@pytest.fixture(scope="module")
def converged(restore):
    host = restore("hard-times")
    converge(host, declared())
    for repo in MEMBERS:
        host.load_busybox(repo)
    return host


@pytest.fixture
def host(converged):
    yield converged
    print(converged.run("gpugate queue; journalctl -u gpugate-warden -n 30 -o cat", check=False).output)
    for repo in MEMBERS:
        converged.docker(repo, "ps -aq | xargs -r docker rm -f", check=False)
    await_holders(converged)


def await_reason(host, container, words):
    def reasons():
        return [each for each in queue(host)["waiting"] if each["container"] == container and words in each["reason"]]

    eventually(reasons, f"{container} to wait for {words}")


def test_a_frozen_daemon_gets_no_card_and_keeps_its_jobs(host):
    shell(host, "a", f"docker run -d --name hog {ANY}:2 {SLEEPER}")
    shell(host, "b", f"docker run -d --name frozen {QUEUED} busybox true")
    shell(host, "c", f"docker run -d --name other {QUEUED}:2 {SLEEPER}")
    host.run("systemctl kill --kill-whom=main -s STOP gpugate-engine@b")
    try:
        shell(host, "a", "docker rm -f hog")
        await_holders(host, "other")
        await_reason(host, "frozen", "the daemon of repo b")
    finally:
        host.run("systemctl kill --kill-whom=main -s CONT gpugate-engine@b")
    shell(host, "c", "docker rm -f other")
    assert shell(host, "b", "docker wait frozen").stdout == "0\n"


def test_jobs_that_publish_one_port_wait_with_no_card(host):
    web = f"--label gpugate.queue=true --device nvidia.com/gpu=any -p 8000:80 {SLEEPER}"
    shell(host, "a", f"for n in 1 2 3; do docker run -d --name web$n {web}; done")
    await_reason(host, "web3", "8000/tcp is taken by container web1")
    shell(host, "b", f"docker run --rm {ANY} busybox true")
    shell(host, "a", "docker rm -f web1")
    await_holders(host, "web2")
    eventually(lambda: ("claim", "web2") in [(e["event"], e.get("container")) for e in audit(host)], "the log")
    assert [e["container"] for e in audit(host) if e["event"] == "claim" and "web" in e["container"]] == [
        "web1",
        "web2",
    ]


def test_a_full_run_drops_no_job_and_puts_off_no_time_limit(host):
    shell(host, "a", f"docker run -d --name hog {ANY} {SLEEPER}")
    shell(host, "c", f"docker run -d --name brief --label gpugate.time=4s {ANY} {SLEEPER}")
    shell(host, "b", f"docker run -d --rm --name kept {QUEUED} {SLEEPER}")
    inside = "nsenter -m -t $(systemctl show -P MainPID gpugate-view@b)"
    fill = "mount -o remount,size=64m /run; cat /dev/zero > /run/filler"
    try:
        for place in (inside, ""):
            host.run(f"{place} sh -c '{fill}'", check=False)
        await_reason(host, "kept", "its start failed")
        assert not pid_of(host, "c", "brief")
    finally:
        for place in (inside, ""):
            host.run(f"{place} sh -c 'rm -f /run/filler; mount -o remount,size=50% /run'")
    await_waiting(host, "kept")
    assert "gpugate.time is 4s" in eventually(lambda: [e for e in audit(host) if e["event"] == "stop"])[-1]["reason"]


def test_a_removed_members_jobs_leave_the_queue_and_what_they_still_run_is_listed(host):
    shell(host, "c", f"docker run -d --name running {ANY}:2 {SLEEPER}; docker run -d --name waiting {QUEUED} {SLEEPER}")
    without = declared()
    without["gpugate_repos"][2]["users"] = []
    converge(host, without)
    try:
        eventually(lambda: "waiting" not in host.run("gpugate queue").stdout, "the job to leave")
        assert "carol was removed from repo c" in host.run("gpugate why waiting --repo c").stdout
        problems = host.run("gpugate list").stdout.partition("Problems:")[2]
        assert ("running" in problems, "carol" in problems) == (True, True)
    finally:
        converge(host, declared())


def test_an_old_service_that_names_a_card_which_has_joined_the_pool_stays_down(host):
    before = declared(devices=[GPU1])
    before["gpugate_repos"][0]["grants"] = [GPU0]
    declare(host, before)
    shell(host, "a", f"docker run -d --name old --restart always --net none --device {GPU0} {SLEEPER}; docker stop old")
    declare(host, declared())
    shell(host, "a", f"docker run -d --name new {ANY}:2 {SLEEPER}")
    assert "may-not-start" in host.docker("a", "start old", direct=True, check=False).stderr

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from lab.process import eventually
from support.repos import (
    ALL,
    GPU0,
    GPU1,
    SLEEPER,
    STORE,
    audit,
    exclusive,
    grant,
    kernel_verdict,
    pid_of,
    stored,
    use,
    verdict,
)

POLITE = "sh -c 'trap \"echo saved; exit\" USR1; while :; do sleep 0.1; done'"
NEXT_YEAR = (datetime.now(timezone.utc) + timedelta(days=365)).strftime("%Y-%m-%dT%H:%M:%SZ")


def bring_the_end_forward(host, seconds, of=NEXT_YEAR):
    """Return the loan's new end. No run is at work by then, so whatever follows is the warden's doing."""
    end = host.run(f"date -u -d '+{seconds} seconds' +%FT%TZ").stdout.strip()
    host.run(f"flock /var/lib/gpugate/grants.lock sed -i s/{of}/{end}/ {STORE}")
    return end


def test_under_report_a_job_keeps_its_card_to_its_end_and_then_the_card_passes(host):
    grant(host, {"g": [ALL]})
    host.docker("g", f"run -d --name trainer --restart always --device {ALL} {SLEEPER}")
    pid = pid_of(host, "g", "trainer")

    moved = grant(host, {"g-x": [exclusive(GPU0)]})
    wait = f"{GPU0} passes to repo g-x only once it is empty, and waits for container trainer of repo g"
    assert moved.says(f"container trainer of repo g ({ALL}) is still on it")
    assert (moved.says(wait), wait in host.run("gpugate list").stdout) == (True, True)
    assert f"no grant for {ALL}" in host.docker("g", "restart trainer", check=False).output
    assert "still leaving the card" in use(host, "g-x", GPU0, "/dev/nvidia0")
    assert verdict(host.docker("g", "exec trainer cat /dev/nvidia0", check=False)) == "open"

    host.run(f"kill -9 {pid}")
    eventually(lambda: use(host, "g-x", GPU0, "/dev/nvidia0") == "open", "the card to pass")
    assert "may-not-start" in host.docker("g", "inspect -f {{.State.Error}} trainer").stdout
    assert (pid_of(host, "g", "trainer"), kernel_verdict(host, "g", "/dev/nvidia0")) == (0, "fenced")


def test_stop_moves_a_reservation_in_one_run_and_spares_other_jobs(host):
    grant(host, {"g": [exclusive(GPU0), GPU1]})
    host.docker("g", f"run -d --name polite --restart always --device {GPU0} busybox {POLITE.replace('USR1', 'TERM')}")
    host.docker("g", f"run -d --name stubborn --device {GPU0} busybox sleep 999")
    host.docker("g", f"run -d --name bystander --device {GPU1} {SLEEPER}")
    renamed = "nvidia.com/gpu=" + stored(host)["g", GPU1]["cards"][0]
    moved = {"g-x": [exclusive(GPU0)], "g": [renamed]}

    predicted = grant(host, moved, "--check", "--diff", on_revoke="stop")
    assert (predicted.changed, predicted.says(f"+stopped: container polite of repo g ({GPU0})")) == (1, True)
    assert pid_of(host, "g", "polite")
    grant(host, moved, on_revoke="stop", revoke_grace_seconds=2)

    assert host.docker("g", "ps --format '{{.Names}}'").stdout == "bystander\n"
    assert host.docker("g", "logs polite").stdout == "saved\n"
    stops = [entry for entry in audit(host)[-8:] if entry["event"] == "stop"]
    assert [(entry["container"], entry["account"]) for entry in stops] == [("polite", "root"), ("stubborn", "root")]
    assert stops[0]["reason"].endswith(f"was revoked, and repo g-x reserves {GPU0}")
    assert use(host, "g-x", GPU0, "/dev/nvidia0") == "open"
    assert kernel_verdict(host, "g", "/dev/nvidia0") == "fenced"


@pytest.mark.parametrize(
    ("block", "unblock"),
    [
        ("systemctl kill --kill-whom=main -s STOP gpugate-engine@g", "systemctl kill -s CONT gpugate-engine@g"),
        (
            "tar -cf /tmp/x.tar /usr/bin/busybox; systemd-run --unit upload -E DOCKER_HOST=unix:///run/gpugate/g.sock "
            "sh -c '(head -c 1M /tmp/x.tar; sleep 999) | docker cp - job:/tmp';"
            "while timeout 1 docker -H unix:///run/gpugate/engine/g.sock inspect job; do sleep 0.1; done",
            "systemctl stop upload",
        ),
    ],
    ids=["a frozen engine", "a tenant's slow upload"],
)
def test_an_engine_that_does_not_answer_puts_off_no_stop(host, block, unblock):
    grant(host, {"g": [exclusive(GPU0)]})
    host.docker("g", f"run -d --name job --restart always --stop-signal USR1 --device {GPU0} busybox {POLITE}")
    pid = pid_of(host, "g", "job")
    host.run(block)
    try:
        grant(host, {"g-x": [exclusive(GPU0)]}, on_revoke="stop", revoke_grace_seconds=5)
        assert host.run(f"test -e /proc/{pid}", check=False).code
        assert use(host, "g-x", GPU0, "/dev/nvidia0") == "open"
    finally:
        host.run(unblock)

    eventually(lambda: host.docker("g", "inspect -f {{.State.Status}} job").stdout == "exited\n", "no restart")
    assert host.docker("g", "logs job").stdout.startswith("saved\n")


def test_a_handover_holds_no_lock_and_no_bystanders_card_while_it_waits_and_may_die_then(host):
    grant(host, {"g": [GPU0], "g-x": [GPU1]})
    host.docker("g", f"run -d --name bystander --device {GPU0} {SLEEPER}")
    counting = "sh -c 'trap \"echo signal\" TERM; while [ ! -e /tmp/end ]; do sleep 0.1; done'"
    host.docker("g-x", f"run -d --name slow --device {GPU1} busybox {counting}")
    wanted = {"g": [exclusive(ALL)]}

    with ThreadPoolExecutor() as pool:
        run = pool.submit(grant, host, wanted, on_revoke="stop", revoke_grace_seconds=60, check=False)
        eventually(lambda: host.docker("g-x", "logs slow").stdout, "the stop signal")
        host.run("flock --timeout 10 /var/lib/gpugate/grants.lock pkill -9 -f 'cdi_gran[t]|^/usr/bin/python3$'")
        assert run.result().code

    assert stored(host)["g", ALL]["state"] == "arriving"
    assert verdict(host.docker("g", "exec bystander cat /dev/nvidia0", check=False)) == "open"
    assert verdict(host.docker("g-x", "exec slow cat /dev/nvidia1", check=False)) == "open"
    host.docker("g-x", "exec slow touch /tmp/end", check=False)
    eventually(lambda: use(host, "g", ALL, "/dev/nvidia1") == "open", "the warden to finish the handover")
    assert kernel_verdict(host, "g-x", "/dev/nvidia1") == "fenced"
    assert host.docker("g-x", "logs slow").stdout == "signal\n"
    assert pid_of(host, "g", "bystander")


def test_a_restart_policy_brings_back_only_what_is_still_granted(host):
    grant(host, {"g": [GPU0, GPU1]})
    for name, device in {"kept": GPU0, "revoked": GPU1}.items():
        host.docker("g", f"run -d --name {name} --restart always --device {device} {SLEEPER}")
    pid = pid_of(host, "g", "kept")
    host.run("systemctl restart gpugate-engine@g")
    assert pid_of(host, "g", "kept") == pid
    assert verdict(host.docker("g", "exec kept cat /dev/nvidia0", check=False)) == "open"

    grant(host, {"g": [GPU0]})
    host.reboot()

    eventually(lambda: host.run("systemctl is-active gpugate-engine@g", check=False).code == 0, "g's daemon")
    assert host.run("systemctl is-active gpugate-engine@g-x", check=False).stdout == "inactive\n"
    assert host.docker("g", "ps --format '{{.Names}}'").stdout == "kept\n"
    assert verdict(host.docker("g", "exec kept cat /dev/nvidia0", check=False)) == "open"
    assert kernel_verdict(host, "g", "/dev/nvidia1") == "fenced"
    assert host.docker("g", "exec kept wget -qO- outside.test").stdout == "hello from outside\n"


def test_a_loan_ends_by_itself_across_a_reboot_and_is_not_renewed(host):
    grant(host, {"g": [exclusive(GPU0, until=NEXT_YEAR)]}, on_revoke="stop", revoke_grace_seconds=1)
    host.docker("g", f"run -d --name borrower --restart unless-stopped --device {GPU0} {SLEEPER}")
    assert verdict(host.docker("g", "exec borrower cat /dev/nvidia0", check=False)) == "open"

    # Only the warden of the next boot can end it.
    host.run("systemctl stop gpugate-warden")
    loan = {"g": [exclusive(GPU0, until=bring_the_end_forward(host, 3))]}
    assert stored(host)["g", GPU0]["state"] == "active"
    host.reboot()

    eventually(lambda: stored(host)["g", GPU0]["state"] == "expired", "the loan to end")
    eventually(lambda: not pid_of(host, "g", "borrower"), "the borrower to stop")
    assert f"the grant of {GPU0} to repo g ended at" in use(host, "g", GPU0, "/dev/nvidia0")
    assert kernel_verdict(host, "g", "/dev/nvidia0") == "fenced"
    last = [entry for entry in audit(host) if entry["event"] != "stop"][-1]
    assert (last["event"], last["account"]) == ("expire", "gpugate-warden")
    assert grant(host, loan, on_revoke="stop", revoke_grace_seconds=1).changed == 0
    grant(host, {**loan, "g-x": [exclusive(GPU0)]})
    assert use(host, "g-x", GPU0, "/dev/nvidia0") == "open"


def test_the_end_of_a_loan_stops_a_running_job(host):
    grant(host, {"g": [{"device": GPU0, "until": NEXT_YEAR}]}, on_revoke="stop")
    host.docker("g", f"run -d --name borrower --restart always --device {GPU0} {SLEEPER}")

    end = bring_the_end_forward(host, 3)

    eventually(lambda: not pid_of(host, "g", "borrower"), "the borrower to stop")
    expiry, stop = audit(host)[-2:]
    assert (expiry["event"], expiry["account"], expiry["time"] >= end) == ("expire", "gpugate-warden", True)
    assert (stop["container"], stop["reason"]) == ("borrower", f"its repo's loan of {GPU0} ended at {end}")


def test_a_reserved_card_is_lent_and_comes_back_with_no_run(host):
    loan = {"device": GPU0, "lent_by": "g", "from": NEXT_YEAR, "until": "2999-01-01"}
    grant(host, {"g": [exclusive(GPU0)], "g-x": [loan]}, on_revoke="stop", revoke_grace_seconds=1)
    assert "When the loan starts" in host.docker("g", f"run -d --name owners --device {GPU0} {SLEEPER}").stderr
    assert "has not started" in use(host, "g-x", GPU0, "/dev/nvidia0")

    bring_the_end_forward(host, 2)
    eventually(lambda: use(host, "g-x", GPU0, "/dev/nvidia0") == "open", "the loan to start")
    assert (pid_of(host, "g", "owners"), kernel_verdict(host, "g", "/dev/nvidia0")) == (0, "fenced")
    created = host.docker("g-x", f"run -d --name borrowers --device {GPU0} {SLEEPER}")
    assert "until 2999-01-01T00:00:00Z. When the loan ends" in created.stderr
    assert "lent by g" in host.run("gpugate list").stdout

    bring_the_end_forward(host, 2, of="2999-01-01T00:00:00Z")
    eventually(lambda: use(host, "g", GPU0, "/dev/nvidia0") == "open", "the card to come back")
    assert (pid_of(host, "g-x", "borrowers"), kernel_verdict(host, "g-x", "/dev/nvidia0")) == (0, "fenced")

from datetime import datetime, timedelta, timezone

from lab.process import eventually
from support.repos import (
    ALL,
    GPU0,
    GPU1,
    SLEEPER,
    audit,
    exclusive,
    grant,
    kernel_verdict,
    pid_of,
    stored,
    use,
    verdict,
)


def in_seconds(seconds):
    return (datetime.now(timezone.utc) + timedelta(seconds=seconds)).strftime("%Y-%m-%d %H:%M:%S")


def test_report_names_the_holder_and_hands_nothing_over(host):
    grant(host, {"g": [ALL]})
    host.docker("g", f"run -d --name trainer --restart always --device {ALL} {SLEEPER}")
    pid = pid_of(host, "g", "trainer")

    refused = grant(host, {"g-x": [exclusive(GPU0)]}, check=False)
    assert refused.code
    assert refused.says(f"Repo g-x cannot have {GPU0} exclusively while container trainer of repo g")
    assert set(stored(host)) == {("g", ALL)}

    assert grant(host, {}).says(f"container trainer of repo g ({ALL}) still holds the device")
    assert pid_of(host, "g", "trainer") == pid
    assert f"no grant for {ALL}" in host.docker("g", "restart trainer", check=False).output

    host.run(f"kill -9 {pid}")
    eventually(lambda: pid_of(host, "g", "trainer") not in (0, pid), "the restart policy")
    assert verdict(host.docker("g", "exec trainer cat /dev/nvidia0", check=False)) == "fenced"


def test_stop_moves_a_reservation_in_one_run_and_spares_other_jobs(host):
    grant(host, {"g": [exclusive(GPU0), GPU1]})
    polite = "sh -c 'trap \"echo saved; exit\" TERM; while :; do sleep 0.1; done'"
    host.docker("g", f"run -d --name polite --restart always --device {GPU0} busybox {polite}")
    host.docker("g", f"run -d --name stubborn --device {GPU0} busybox sleep 999")
    host.docker("g", f"run -d --name bystander --device {GPU1} {SLEEPER}")
    renamed = "nvidia.com/gpu=" + stored(host)["g", GPU1]["cards"][0]
    moved = {"g-x": [exclusive(GPU0)], "g": [renamed]}

    assert grant(host, moved, "--check", on_revoke="stop").changed == 1
    assert pid_of(host, "g", "polite")
    grant(host, moved, on_revoke="stop", revoke_grace_seconds=2)

    assert host.docker("g", "ps --format '{{.Names}}'").stdout == "bystander\n"
    assert host.docker("g", "logs polite").stdout == "saved\n"
    assert use(host, "g-x", GPU0, "/dev/nvidia0") == "open"
    assert kernel_verdict(host, "g", "/dev/nvidia0") == "fenced"


def test_an_engine_that_never_answers_leaves_the_revocation_incomplete(host):
    grant(host, {"g": [exclusive(GPU0)], "g-x": [GPU1]})
    host.docker("g", f"run -d --name wedged --device {GPU0} {SLEEPER}")
    moved = {"g-x": [GPU1, exclusive(GPU0)]}
    host.run("systemctl kill --kill-whom=main -s STOP gpugate-engine@g")
    try:
        run = grant(host, moved, on_revoke="stop", revoke_grace_seconds=0, check=False)
        assert run.code
        assert run.says("The revocation is incomplete")
        assert run.says("container wedged of repo g")
        assert set(stored(host)) == {("g-x", GPU1)}
        assert use(host, "g-x", GPU1, "/dev/nvidia1") == "open"
        assert kernel_verdict(host, "g-x", "/dev/nvidia0") == "fenced"
    finally:
        host.run("systemctl kill --kill-whom=main -s CONT gpugate-engine@g")

    grant(host, moved, on_revoke="stop", revoke_grace_seconds=0)
    assert use(host, "g-x", GPU0, "/dev/nvidia0") == "open"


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
    grant(host, {"g": [GPU0]})
    host.docker("g", f"run -d --name borrower --restart unless-stopped --device {GPU0} {SLEEPER}")
    loan = {"g": [exclusive(GPU0, until=in_seconds(3600))]}
    grant(host, loan)
    assert verdict(host.docker("g", "exec borrower cat /dev/nvidia0", check=False)) == "open"

    loan = {"g": [exclusive(GPU0, until=in_seconds(15))]}
    grant(host, loan, on_revoke="stop", revoke_grace_seconds=1)
    host.reboot()

    eventually(lambda: stored(host)["g", GPU0]["state"] == "expired", "the loan to end")
    eventually(lambda: not pid_of(host, "g", "borrower"), "the borrower to stop")
    assert f"the grant of {GPU0} to repo g ended at" in use(host, "g", GPU0, "/dev/nvidia0")
    assert kernel_verdict(host, "g", "/dev/nvidia0") == "fenced"
    assert (audit(host)[-1]["event"], audit(host)[-1]["account"]) == ("expire", "gpugate-warden")
    assert grant(host, loan, on_revoke="stop", revoke_grace_seconds=1).changed == 0
    grant(host, {**loan, "g-x": [exclusive(GPU0)]})
    assert use(host, "g-x", GPU0, "/dev/nvidia0") == "open"


def test_the_end_of_a_loan_stops_a_running_job(host):
    grant(host, {"g": [GPU0]})
    host.docker("g", f"run -d --name borrower --restart always --device {GPU0} {SLEEPER}")

    grant(host, {"g": [{"device": GPU0, "until": in_seconds(6)}]}, on_revoke="stop")

    eventually(lambda: not pid_of(host, "g", "borrower"), "the borrower to stop")
    assert stored(host)["g", GPU0]["state"] == "expired"

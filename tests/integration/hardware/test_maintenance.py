"""Drains, cordons, host shells and driver upgrades, on one host whose driver comes from a real package repository."""

import json
import threading

import pytest

from lab import Host, playbook
from lab.process import eventually
from support.repos import ALL, GPU0, GPU1, SLEEPER, grant, pid_of, remove_containers, set_up, use, verdict

GRANTS = {"a": [GPU0, GPU1, ALL]}
REPOS = [{"name": "a", "users": ["alice"], "grants": GRANTS["a"]}]
OLD, NEW = "580.95.05", "590.44.01"
UPGRADE = "/var/lib/gpugate/driver-upgrade.json"


@pytest.fixture(scope="module")
def converged(restore):
    host = restore("maintenance")
    # This stand-in only asks. `upgrade` answers by restarting the container.
    host.write("/usr/sbin/shutdown", "#!/bin/sh\ntouch /run/lab-wants-reboot\n", "755")
    playbook.converge(host, {"gpugate_repos": REPOS})
    host.load_busybox("a")
    return host


@pytest.fixture
def host(converged):
    yield converged
    print(converged.run("journalctl -n 20 -u gpugate-warden; journalctl -n 5 -u gpugate-engine@a").stdout)
    print(converged.docker("a", "ps -aq | xargs -r docker inspect -f '{{json .State}}'").stdout)
    remove_containers(converged, "a")


def refusal(host, device):
    return host.docker("a", f"run --rm --net none --device {device} busybox true", check=False).stderr


def job_reaches(host, job, node):
    return verdict(host.docker("a", f"exec {job} cat {node}", check=False)) == "open"


def listing(host):
    """Ask as a member. `top` has the warden take a fresh sample."""
    return host.run("gpugate top --once; gpugate list", user="alice").stdout


def upgrade(host, *arguments, version=NEW, others=(), **variables):
    variables = {"version": version, "packages": ["nvidia-open"], "wait": "20s", **variables}
    named = {"gpugate_repos": REPOS, **{f"gpugate_driver_{name}": value for name, value in variables.items()}}
    finished = threading.Event()

    def restart_on_request():
        while not finished.wait(1):
            if host.run("test -e /run/lab-wants-reboot", check=False).code == 0:
                host.reboot()

    watcher = threading.Thread(target=restart_on_request)
    watcher.start()
    try:
        run = playbook.play(dict.fromkeys((host, *others), named), "playbooks/driver.yml", *arguments, check=False)
    finally:
        finished.set()
        watcher.join()
    print(run.output)
    return run


def test_a_drain_lets_a_job_finish_and_holds_its_restart_until_it_is_lifted(host):
    host.docker("a", f"run -d --name job --restart unless-stopped --net none --device {GPU0} {SLEEPER}")
    assert grant(host, GRANTS, drain=[GPU0]).changed == 1
    assert f"{ALL} is drained, so no new container starts on it: the operator has set" in refusal(host, ALL)
    assert "is drained" in host.docker("a", "restart job", check=False).stderr
    assert job_reaches(host, "job", "/dev/nvidia0")
    assert use(host, "a", GPU1, "/dev/nvidia1") == "open"
    assert listing(host).count("ok, drained") == 2
    host.run("test -c /dev/nvidia0")

    host.run(f"kill {pid_of(host, 'a', 'job')}")
    eventually(lambda: f"stays down: {GPU0} is drained" in host.run("journalctl -u gpugate-warden").stdout, timeout=20)
    assert pid_of(host, "a", "job") == 0
    grant(host, GRANTS)
    eventually(lambda: pid_of(host, "a", "job"), "the job to come back")
    assert job_reaches(host, "job", "/dev/nvidia0")


def test_a_sick_card_is_cordoned_and_returns_by_itself(host):
    host.docker("a", f"run -d --name job --net none --device {GPU1} {SLEEPER}")
    forged = "$'\\nNVRM: Xid (PCI:0000:01:00): 79, '"
    host.run(f"lab-hardware xid 0 13; lab-hardware xid 0 31 {forged}; lab-hardware xid 1 48")
    eventually(lambda: "0000:c1:00.0 is unhealthy: its memory has had a double-bit ECC error (XID 48)" in listing(host))
    eventually(lambda: "is cordoned, so no new container starts on it: its memory" in refusal(host, GPU1))
    assert refusal(host, GPU0) == ""
    assert job_reaches(host, "job", "/dev/nvidia1")

    host.run("lab-hardware reset 1; lab-hardware fault 0 reset")
    eventually(lambda: "0000:01:00.0 is unhealthy: the driver asks for a reset" in listing(host))
    eventually(lambda: "is cordoned" in refusal(host, GPU0), "the cordon to follow the report", timeout=10)
    assert refusal(host, GPU1) == ""
    host.run("lab-hardware reset 0")
    eventually(lambda: "unhealthy" not in listing(host))
    eventually(lambda: refusal(host, GPU0) == "")


def test_peoples_shells_get_no_card_and_nothing_else_loses_one(host):
    def opening(user, node="/dev/nvidia0"):
        return verdict(host.run(f"cat {node}", user=user, check=False)).rpartition(": ")[2].strip()

    closed = "Permission denied"
    host.run("useradd --system service; useradd --shell /bin/bash dora; groupadd ops")
    assert [opening(user) for user in ("alice", "bob", "root", "service")] == [closed, closed, "open", "open"]
    eventually(lambda: opening("dora") == closed, "a new account to be kept off")
    asked = host.run("bash -lic 'nvidia-smi --no-such-option'", user="alice", check=False)
    assert (asked.code != 0, "get no GPU on this host" in asked.stderr) == (True, True)
    assert "Use `gpugate top`" in host.run("gpugate list --detect", user="alice", check=False).stderr
    host.run("lab-hardware load 0 73")
    eventually(lambda: "73%" in listing(host))
    assert host.run("stat -c %a /dev/nvidia0").stdout == "666\n"
    as_herself = f"run --rm --net none --user $(id -u) --device {GPU0} busybox cat /dev/nvidia0"
    assert verdict(host.docker("a", as_herself, user="alice", check=False)) == "open"

    host.run("lab-hardware unload-uvm; lab-hardware load-uvm")
    eventually(lambda: opening("alice", "/dev/nvidia-uvm") == closed)

    set_up(host, REPOS, shell_access=["bob", "@ops"])
    host.run("gpasswd --add carol ops")
    eventually(lambda: opening("carol") == "open", "a new member of the group to get the cards")
    assert (opening("alice"), opening("bob")) == (closed, "open")
    set_up(host, REPOS, host_shells="report")
    assert opening("alice") == "open"

    assert set_up(host, REPOS).changed
    host.run("systemctl stop gpugate-warden; lab-hardware unload-uvm; lab-hardware load-uvm")
    assert opening("alice", "/dev/nvidia-uvm") == "open"
    host.run("systemctl restart gpugate-shells")
    assert opening("alice", "/dev/nvidia-uvm") == closed
    host.run("systemctl start gpugate-warden")


def test_driver_yml_plans_fails_without_harm_resumes_and_holds(host):
    host.run(
        f"""rm -f /etc/apt/sources.list; lab-driver-repository deb && apt-get update &&
        apt-get install -y nvidia-{{open,kernel-open-dkms,fabricmanager}}={OLD}-1 && apt-mark hold nvidia-open &&
        lab-hardware driver ok && systemctl start nvidia-fabricmanager"""
    )
    host.docker("a", "import -c 'ENV CUDA_VERSION=13.0.0' /opt/lab/busybox.tar cuda13")
    host.docker("a", f"run -d --name service --restart unless-stopped --init --device {GPU0} cuda13 sleep 9999")
    service, plan = pid_of(host, "a", "service"), upgrade(host, "--check")
    assert plan.says(f"Install and hold nvidia-open {NEW}-1, nvidia-fabricmanager {NEW}-1.")
    assert plan.says("for the jobs (container service of repo a)")
    assert upgrade(host, version="535.54.03").says("would not run on driver 535.54.03. cuda13:latest of repo a")
    assert refusal(host, GPU1) == ""

    host.run("systemd-run --uid bob --unit shell sleep 9999; lab-hardware process 1 $(systemctl show -P MainPID shell)")
    impatient = upgrade(host, wait="1s", others=[Host("next")])
    assert impatient.says("these still run: container service of repo a, process")
    assert impatient.says("of bob, outside the gate. Nothing was stopped.")
    assert impatient.says("maintenance stays drained")
    assert (impatient.count("ok", "next"), impatient.count("unreachable")) == (1, 0)
    assert (pid_of(host, "a", "service"), job_reaches(host, "service", "/dev/nvidia0")) == (service, True)

    host.run("systemctl stop shell; touch /etc/lab/dkms-fails")
    assert upgrade(host, wait=0, on_timeout="stop").says("apt cannot install")
    assert "driver.yml" in host.run("gpugate why service", user="alice").stdout
    assert "driver.yml is upgrading" in refusal(host, GPU1)

    host.run("mv /etc/lab/dkms-fails{,-quietly}")
    assert upgrade(host).says("The host was not rebooted, since it would have no driver.")

    host.run(f"rm /etc/lab/dkms-fails-quietly; dkms-stand-in {NEW}; chmod -x /usr/bin/nvidia-cdi-hook")
    assert upgrade(host).says(f"No container starts on {GPU0}")
    assert "driver.yml is upgrading" in listing(host)
    assert pid_of(host, "a", "service") == 0

    host.run("chmod +x /usr/bin/nvidia-cdi-hook")
    resumed = upgrade(host, "-v")
    assert (resumed.code, resumed.says("Reboot")) == (0, False)
    assert resumed.says(f"tried: - {GPU0} - {GPU1}")
    inventory = json.loads(host.run("gpugate list -o json").stdout)
    assert [gpu["driver_version"] for gpu in inventory["gpus"]] == [NEW, NEW]
    assert job_reaches(host, "service", "/dev/nvidia0")
    assert use(host, "a", GPU1, "/dev/nvidia1") == "open"
    assert "Inst nvidia" not in host.run("apt-get --simulate dist-upgrade").stdout
    assert upgrade(host).changed == 0


def test_dnf_installs_and_locks_the_driver_and_a_cancel_lifts_the_drain(host):
    host.write("/etc/os-release", "ID=rhel\nVERSION_ID=9\n")
    host.write("/etc/dnf/vars/releasever", "9\n")
    host.run(
        """lab-driver-repository rpm && dnf -y install nvidia-{open,fabricmanager}-535.54.03 &&
        dnf versionlock add nvidia-open"""
    )
    steps = [
        {
            "gpugate.host.nvidia_driver": {
                "step": step,
                "variables": {"driver_version": OLD, "driver_packages": "nvidia-open"},
            }
        }
        for step in ("plan", "drain", "install")
    ]
    playbook.play({host: {}}, steps)
    host.run("dnf -y upgrade")
    assert host.run("rpm -qa 'nvidia*' --qf '%{version} '").stdout.split() == [OLD] * 3

    host.run(f"test -e {UPGRADE}")
    assert upgrade(host, cancel=True).changed == 1
    host.run(f"test ! -e {UPGRADE}")

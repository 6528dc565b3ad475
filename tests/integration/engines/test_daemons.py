"""What a repo's daemon starts with, and the services that it must bring back."""

import ipaddress
import json

import pytest

from lab.playbook import converge
from lab.process import eventually
from support.repos import GPU0, GPU1, SLEEPER, grant, pid_of, set_up

TEAM = {"name": "team", "users": ["alice"], "grants": [GPU0, GPU1]}
# The host's LAN, where Docker would put its first two networks.
LAN = ipaddress.ip_network("172.16.0.0/14")
FILE_SERVER = f"""
ip -n outside address add 172.17.0.9/32 dev eth0
ip route add {LAN} via 198.51.100.2
"""
SUBNETS = "network inspect -f '{{range .IPAM.Config}}{{.Subnet}}{{end}}'"


@pytest.fixture(scope="module")
def host(restore):
    host = restore("daemons")
    host.run(FILE_SERVER)
    converge(host, {"gpugate_repos": [TEAM]})
    host.load_busybox("team")
    return host


def test_a_new_containers_log_rotates(host):
    def options(flags):
        made = host.docker("team", f"create {flags} busybox").stdout.strip()
        return json.loads(host.docker("team", f"inspect -f '{{{{json .HostConfig.LogConfig.Config}}}}' {made}").stdout)

    assert options("") == {"max-size": "100m", "max-file": "5"}
    assert options("--log-opt max-size=2g")["max-size"] == "2g"
    assert options("--log-driver none") == {}


def test_networks_keep_off_the_hosts_routes(host):
    host.docker("team", "network create own")
    subnets = host.docker("team", f"{SUBNETS} bridge own").stdout.split()
    assert [ipaddress.ip_network(subnet).overlaps(LAN) for subnet in subnets] == [False, False]
    assert host.docker("team", "run --rm busybox wget -qO- -T 3 172.17.0.9").stdout == "hello from outside\n"


def test_declared_pools_and_mtu(host):
    set_up(host, [TEAM], address_pools=["10.77.0.0/20"], mtu=1400)
    host.docker("team", "network create small")
    assert host.docker("team", f"{SUBNETS} small").stdout.startswith("10.77.")
    for network in ("bridge", "small"):
        assert host.docker("team", f"run --rm --net {network} busybox cat /sys/class/net/eth0/mtu").stdout == "1400\n"
    assert host.read("/sys/class/net/gpugate0/mtu") == "1400\n"
    assert host.docker("team", "run --rm busybox wget -qO- -T 3 172.17.0.9").stdout == "hello from outside\n"


def running(host):
    """Ask the kernel, since a Docker command would start the daemon."""
    return sorted(host.run("pgrep --list-full --exact sleep | grep -o 'sleep 99.$' || true").stdout.split()[1::2])


def test_a_retired_repo_is_listed_and_its_services_come_back_with_it(host):
    host.docker("team", "run -d --init --restart always busybox sleep 991")
    host.docker("team", f"run -d --init --name served --restart unless-stopped --device {GPU0} busybox sleep 992")
    host.docker("team", f"run -d --init --name stopped --restart unless-stopped --device {GPU0} busybox sleep 993")
    host.docker("team", f"run -d --init --name revoked --restart always --device {GPU1} busybox sleep 994")
    host.docker("team", "stop stopped")
    host.run("fallocate -l 300M /srv/gpugate/team/workspace/weights")

    converge(host, {"gpugate_repos": [], "gpugate_allow_stop": True})
    assert running(host) == []
    row = eventually(lambda: host.run("gpugate list | grep '^team .* MB'", check=False).stdout, "its size")
    assert row.split()[1] == "/srv/gpugate/team"
    assert 314 < int(row.split()[2]) < 400

    converge(host, {"gpugate_repos": [TEAM | {"grants": [GPU0]}]})
    eventually(lambda: running(host) == ["991", "992"], "the services")
    assert "RETIRED" not in host.run("gpugate list").stdout


def test_a_job_starts_when_its_card_and_its_grant_are_back(host):
    host.run("lab-hardware uvm-major 1511; lab-hardware delay-nodes 3600")
    host.reboot()
    eventually(lambda: running(host) == ["991"], "the service that needs no card")
    host.run("lab-hardware release-nodes; lab-hardware delay-nodes 0")
    eventually(lambda: running(host) == ["991", "992"], "the job")
    for node in ("/dev/nvidia0", "/dev/nvidia-uvm"):
        assert "No such device" in host.docker("team", f"exec served cat {node}", check=False).output
    assert host.docker("team", "exec served stat -c %t /dev/nvidia-uvm").stdout == f"{1511:x}\n"

    grant(host, {"team": [GPU0, GPU1]})
    eventually(lambda: running(host) == ["991", "992", "994"], "the job whose grant is back")
    assert not pid_of(host, "team", "stopped")


def test_a_driver_that_hangs_at_boot_holds_up_no_other_work(host):
    host.run("lab-hardware driver hung")
    # This boot never finishes.
    host.reboot(wait=False)
    eventually(lambda: "991" in running(host), "the service that needs no card")
    host.docker("team", f"run -d {SLEEPER}", user="alice")
    state = host.run("systemctl show -P ActiveState -P TimeoutStartUSec nvidia-cdi-refresh").stdout
    assert set(state.split()) == {"activating", "infinity"}

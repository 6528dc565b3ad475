"""A repo at work beside the programs that Ubuntu and RHEL ship: needrestart, ufw and firewalld."""

import pytest

from lab.playbook import converge, play
from lab.process import eventually
from support.repos import SLEEPER, main_pids, pid_of

OUTSIDE, HOST = "nsenter --net=/run/netns/outside", "198.51.100.1"
VARIABLES = {"gpugate_repos": [{"name": "team", "ports": 8100}], "gpugate_host_ports": [9001]}
WEB = "--init busybox sh -c 'echo served > /tmp/index.html; httpd -f -h /tmp'"


@pytest.fixture(scope="module")
def host(boot):
    host = boot("neighbours", "none")
    host.run("systemd-run busybox httpd -f -p 9001 -h /run/lab-outside")
    host.run(f"docker import /opt/lab/busybox.tar busybox; docker run -d --restart always -p 9000:80 {WEB}")
    # As Ansible's discovery would choose.
    python = host.run("realpath /usr/bin/python3").stdout.strip()
    converge(host, {**VARIABLES, "ansible_python_interpreter": python})
    host.load_busybox("team")
    host.docker("team", f"run -d --name web --restart always -p 8100:80 {WEB}")
    return host


def traffic(host):
    """Return what gets through: out of the repo, to an allowed port of the host, and in to each Docker."""
    inside = (f"exec web timeout 2 wget -qO- {url}" for url in ("outside.test", f"{HOST}:9001"))
    answers = [host.docker("team", command, check=False).stdout for command in inside]
    return answers + [host.run(f"{OUTSIDE} curl -sm 2 {HOST}:{port}", check=False).stdout for port in (8100, 9000)]


def await_traffic(host):
    expected = ["hello from outside\n"] * 2 + ["served\n"] * 2
    try:
        eventually(lambda: traffic(host) == expected, "all traffic to pass", timeout=30)
    finally:
        assert traffic(host) == expected


def test_no_unit_names_a_python_that_an_upgrade_would_remove(host):
    pythons = host.run("grep -rho '/usr/bin/python[0-9.]*' /etc/systemd/system/gpugate* /usr/local/bin/gpugate").stdout
    assert set(pythons.split()) == {"/usr/bin/python3"}


def test_needrestart_ends_no_job_after_libc_is_replaced(host):
    units = ("gpugate-view@team", "gpugate-engine@team", "gpugate-gate@team")
    pids, job, warden = main_pids(host, *units), pid_of(host, "team", "web"), main_pids(host, "gpugate-warden")
    host.run("cd /usr/lib/*-linux-gnu && cp -a libc.so.6 libc.new && mv libc.new libc.so.6")
    listed = "needrestart -b -l -m a -r l 2>&1"

    host.run("mv /etc/needrestart/conf.d/gpugate.conf /tmp")
    assert "NEEDRESTART-SVC: gpugate-view@team.service" in host.run(listed).stdout
    host.run("mv /tmp/gpugate.conf /etc/needrestart/conf.d/")
    # The lab's own services stand in for hardware and the world.
    host.write("/etc/needrestart/conf.d/lab.conf", "$nrconf{override_rc}{qr(^(lab-|run-|containerd))} = 0;\n")
    host.run("needrestart -l -m a -r a")

    assert (main_pids(host, *units), pid_of(host, "team", "web")) == (pids, job)
    assert main_pids(host, "gpugate-warden") != warden


def await_port(host, is_open):
    """The repo's port follows the host's firewall. From the host itself it always answers."""
    probe = f"{OUTSIDE} curl -sm 1 {HOST}:8100"
    eventually(lambda: bool(host.run(probe, check=False).stdout) == is_open, f"the port to be {is_open=}", 15)
    assert host.run(f"curl -sm 2 127.0.0.1:8100 {HOST}:8100").stdout == "served\n" * 2
    assert "cannot be applied" not in host.run("journalctl -t gpugate-warden").stdout


def test_ufw_opens_and_closes_a_repos_port_and_stops_no_other_declared_traffic(host):
    host.run("ufw --force enable")
    try:
        await_port(host, False)
        host.run("ufw limit 22/tcp; ufw allow 8100/tcp comment 'not -j DROP'; ufw reload")
        await_traffic(host)
        assert host.run(f"{OUTSIDE} curl -sm 1 {HOST}:9001", check=False).code
        host.run(f"ufw insert 1 reject in on uplink from 198.51.100.2 to {HOST} port 8100")
        await_port(host, False)
    finally:
        host.run("ufw disable")
    await_port(host, True)
    eventually(lambda: "gpugate" not in host.run("iptables -t mangle -S").stdout, "the copy to go")


def test_our_passes_come_first_again_after_the_machines_docker_restarts(host):
    host.run("systemctl restart docker")
    eventually(lambda: "gpugate+" in host.run("iptables -S FORWARD 1").stdout, "the warden to move the passes")
    assert host.run("iptables -S FORWARD | grep -c gpugate").stdout == "2\n"


def test_under_firewalld_a_daemon_leaves_the_hosts_rules_alone_and_traffic_passes(host):
    host.run("systemctl start firewalld; firewall-cmd --add-interface uplink; systemctl restart docker")
    eventually(lambda: traffic(host)[-1], "the machine's own container")
    rules = host.run("iptables -t nat -S").stdout

    host.run("systemctl stop gpugate-view@team")
    host.docker("team", f"run -d {SLEEPER}")

    eventually(lambda: host.run("curl -sm 1 127.0.0.1:8100", check=False).stdout, "the repo's container")
    await_port(host, False)
    host.run("firewall-cmd --add-port 8100/tcp --add-port 8101/tcp; firewall-cmd --add-service ftp")
    await_traffic(host)
    assert host.run("iptables -t nat -S").stdout == rules
    assert host.run(f"{OUTSIDE} curl -sm 1 {HOST}:9001", check=False).code
    host.run("firewall-cmd --reload")
    await_port(host, False)
    host.run("firewall-cmd --add-rich-rule 'rule family=ipv4 source address=198.51.100.2 accept'")
    await_traffic(host)

    play({host: {}}, "playbooks/uninstall.yml")
    assert host.run("firewall-cmd --zone trusted --list-interfaces").stdout.strip() == ""
    assert "gpugate" not in host.run("nft list tables; ip rule").stdout

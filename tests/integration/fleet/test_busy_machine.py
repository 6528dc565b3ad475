"""Install and uninstall, in that order, on a machine whose own Docker is at work."""

import pytest

from lab.playbook import converge, play
from support import own_docker
from support.repos import GPU0, SLEEPER, audit, everything, pid_of, use

VARIABLES = {"gpugate_repos": [{"name": "team", "users": ["alice"], "ports": "8100-8109", "grants": [GPU0]}]}
WORKSPACE = "/srv/gpugate/team/workspace"


@pytest.fixture(scope="module")
def busy(boot):
    host = boot("busy")
    own_docker.put_to_work(host)
    return host, own_docker.state(host)


@pytest.fixture
def host(busy):
    host, at_first = busy
    yield host
    assert own_docker.state(host) == at_first


def test_check_mode_predicts_the_install_and_changes_nothing(host):
    before = everything(host)
    run = converge(host, VARIABLES, "--check", "--diff")
    assert run.says("+++ after: /etc/gpugate/repos/team/daemon.json")
    assert run.says(f"+team: {GPU0}")
    assert everything(host) == before


def test_a_gpus_container_stops_the_run_before_any_reload(host):
    host.run(f"docker run -d --name legacy --gpus all {SLEEPER}")

    def reloads():
        return host.run("journalctl -b _PID=1 --grep 'Reload(ing finished| requested)' -q", check=False).stdout

    before = reloads()
    run = converge(host, VARIABLES, check=False)
    assert run.code
    assert run.says("they use --gpus or the nvidia runtime: legacy. Wait until they end")
    assert reloads() == before

    converge(host, VARIABLES | {"gpugate_allow_reload": True})
    assert reloads() != before
    assert converge(host, VARIABLES).changed == 0
    host.run("docker rm -f legacy")


def test_uninstall_keeps_data_until_told_to_purge(host):
    host.load_busybox("team")
    host.docker("team", f"run -d --name job --device {GPU0} {SLEEPER}")
    assert use(host, "team", GPU0, "/dev/nvidia0") == "open"
    host.run(f"echo results > {WORKSPACE}/kept")
    job = pid_of(host, "team", "job")
    before = everything(host)
    assert play({host: {}}, "playbooks/uninstall.yml", "--check").changed
    assert everything(host) == before

    play({host: {}}, "playbooks/uninstall.yml")

    traces = host.run(
        "find /etc /run /usr/local -name '*gpugate*'; nft list ruleset; iptables -S; ip -o link; findmnt -lo TARGET;"
        "systemctl list-units --plain --state=active,failed; ps -eo args | grep -v 'ps -eo'; ip route"
    ).stdout
    assert [line for line in traces.splitlines() if "gpugate" in line or "10.210." in line] == []
    assert host.run(f"test -e /proc/{job}", check=False).code
    assert host.read(f"{WORKSPACE}/kept") == "results\n"
    assert audit(host)[-1]["event"] == "revoke"
    assert play({host: {}}, "playbooks/uninstall.yml").changed == 0

    play({host: {"gpugate_purge": True}}, "playbooks/uninstall.yml")
    assert host.run("ls -d /srv/gpugate /var/lib/gpugate; getent group gpugate-team", check=False).stdout == ""

"""Install, upgrade and uninstall, in that order, on a machine whose own Docker is at work."""

import subprocess

import pytest

from lab.playbook import converge, play
from lab.process import eventually
from support import packaging
from support.repos import GPU0, SLEEPER, audit, everything, main_pids, pid_of, use

VARIABLES = {"gpugate_repos": [{"name": "team", "users": ["alice"], "ports": "8100-8109", "grants": [GPU0]}]}
DAEMON_JSON = '{ "log-driver": "local" }\n'
WORKSPACE = "/srv/gpugate/team/workspace"


def machines_docker(host):
    return (
        host.read("/etc/docker/daemon.json"),
        main_pids(host, "docker.service"),
        host.run("docker inspect -f '{{.State.Pid}}' site").stdout,
        host.run("nsenter --net=/run/netns/outside curl -sSf -m 3 198.51.100.1:9000/etc/passwd").stdout,
    )


@pytest.fixture(scope="module")
def busy(boot):
    host = boot("busy")
    host.write("/etc/docker/daemon.json", DAEMON_JSON)
    # Docker offers --gpus when it finds this program.
    host.write("/usr/local/bin/nvidia-container-runtime-hook", "#!/bin/sh\n", "755")
    host.run("docker import /opt/lab/busybox.tar busybox; docker run -d --init --name site -p 9000:80 busybox httpd -f")
    return host, machines_docker(host)


@pytest.fixture
def host(busy):
    host, at_first = busy
    yield host
    assert machines_docker(host) == at_first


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


def test_an_upgrade_from_the_tarball_stops_no_container(host, tmp_path):
    host.load_busybox("team")
    host.docker("team", f"run -d --name job --device {GPU0} {SLEEPER}")
    attach = "DOCKER_HOST=unix:///run/gpugate/team.sock docker run -i --name attached busybox cat"
    with subprocess.Popen(host.argv(attach), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        eventually(lambda: "attached" in host.docker("team", "ps").stdout, "the session")
        services = ("gpugate-gate@team", "gpugate-engine@team", "gpugate-warden")
        job, pids = pid_of(host, "team", "job"), main_pids(host, *services)
        sources = packaging.install(tmp_path, packaging.tarball(tmp_path)) / "plugins/module_utils"
        for name, old, new in (
            ("_common/errors.py", "class ", "# A later release.\nclass "),
            ("_repos/units/host_units.py", "RestartSec=2", "RestartSec=3"),
            ("_repos/config_files.py", '"live-restore": True', '"live-restore": True, "shutdown-timeout": 20'),
        ):
            (sources / name).write_text((sources / name).read_text().replace(old, new))

        play({host: VARIABLES}, "gpugate.host.site", cwd=tmp_path, env=packaging.environment(tmp_path))

        assert all(old != new for old, new in zip(pids, main_pids(host, *services)))
        assert pid_of(host, "team", "job") == job
        assert pid_of(host, "team", "attached")
        assert use(host, "team", GPU0, "/dev/nvidia0") == "open"
        host.docker("team", "rm -f attached")
        session.kill()


def test_uninstall_keeps_data_until_told_to_purge(host):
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

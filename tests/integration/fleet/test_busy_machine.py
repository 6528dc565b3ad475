"""Install, move in and uninstall, in that order, on a machine whose own Docker is at work."""

import re
from pathlib import Path

import pytest

from lab.playbook import converge, play
from support import own_docker
from support.repos import GPU0, SLEEPER, audit, everything, pid_of, use

VARIABLES = {"gpugate_repos": [{"name": "team", "users": ["alice"], "ports": "8100-8109", "grants": [GPU0]}]}
WORKSPACE = "/srv/gpugate/team/workspace"
OLD_SERVICE = """
docker tag busybox my-image; docker volume create --label project=shop data
cd /var/lib/docker/volumes/data/_data; mkdir db; head -c 3M /dev/urandom > db/rows
ln db/rows twin; ln -s /etc/passwd link
mkfifo pipe; mknod node c 1 3; chown -hR 999:70000 .; chown 1234567890 db; chmod 6750 twin; chmod 2710 .
docker run -d --init --name web --restart always -p 8100:80 -v data:/data my-image httpd -f
"""
FILES = (
    "run --rm --net none -v data:/d:ro my-image sh -c 'cd /d; stat -c \"%N %F %a %u:%g %h %Y\" . * */*; md5sum twin'"
)
# The import dies, with no chance to clear up, once the volume has its first files.
KILLED_IMPORT = """
import os, sys
sys.path.insert(0, "/usr/local/lib/gpugate/agent.pyz")
from gpugate import _agent
from gpugate._report.importing import Console
Console.progress = lambda _self, _title, done, _total: done > 2**21 and os.kill(os.getpid(), 9)
_agent.main("gpugate import --repo team --volume data".split())
"""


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


def test_a_service_moves_in_as_the_manual_says_even_after_an_import_was_killed(host):
    manual = (Path(__file__).parents[3] / "docs/tasks/move-in.md").read_text()
    (steps,) = [block for block in re.findall(r"```sh\n(.*?)```", manual, re.DOTALL) if "--restart no web" in block]
    host.run(f"set -e; {OLD_SERVICE}")
    assert "docker.sock stop web` first" in host.run("gpugate import --repo team --volume data", check=False).stdout
    host.run("docker stop web")
    assert host.run("python3 -", stdin=KILLED_IMPORT, check=False).code
    assert "only partly imported" in host.docker("team", "create -v data:/d my-image", check=False).stderr
    problems = host.run("gpugate list").stdout
    assert "at the next boot will publish 8100/tcp, which repo team has" in problems
    assert "Volume data of repo team is only partly imported" in problems

    moved = host.run(f"set -e; export DOCKER_HOST=unix:///run/gpugate/team.sock\n{steps.replace('vision', 'team')}")

    assert "without its device nodes and sockets: node" in moved.stdout
    before, after = host.run(f"docker {FILES} | grep -v node").stdout, host.docker("team", FILES, user="alice").stdout
    assert after == before
    assert not re.search("8100|partly", host.run("gpugate list").stdout)
    left = host.docker("team", "ps -aq; docker images --format {{.Repository}}; docker volume ls -qf label=project")
    assert left.stdout.split() == ["my-image", "data"]
    host.run("docker rm web")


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

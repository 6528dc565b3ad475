"""examples/jupyterhub_config.py with the real hub, on a host whose pool has one card. The tests run in order.

The lab has no registry. So the image is the lab's Python with the real jupyterhub-singleuser and Jupyter Server.
"""

import json
import shlex
import sys
from urllib.parse import quote

import pytest

from lab import Host, engine
from lab.playbook import converge
from lab.process import PROJECT, eventually, execute
from support.pool_host import OPEN, queue
from support.repos import GPU0

# The proxy is the port to Python, since a lab host has no Node.
LIBRARIES = ("jupyterhub==6.1.1", "dockerspawner==14.0.0", "jupyter-server==2.*", "configurable-http-proxy==0.*")
TOKEN = "for-the-test-only"
ADA, GRACE, ODD = "ada", "grace@uni.example", "<b>{prefix} $(zoë)"
COURSE = {
    "gpugate_pool": {"devices": [GPU0]},
    "gpugate_host_ports": [8081],
    "gpugate_repos": [
        {
            "name": "course",
            "users": ["alice", "carol"],
            "acts_for_others": ["carol"],
            "ports": "9000-9099",
            "pool": {"cards": 1, "cards_per_person": 1},
        }
    ],
}
CONFIG = f"""
load_subconfig("/opt/hub/jupyterhub_config.py")
c.JupyterHub.ip = "127.0.0.1"
c.JupyterHub.authenticator_class = "null"
c.JupyterHub.services = [{{"name": "test", "api_token": "{TOKEN}"}}]
scopes = ["admin:users", "admin:servers", "access:servers"]
c.JupyterHub.load_roles = [{{"name": "test", "services": ["test"], "scopes": scopes}}]
c.JupyterHub.tornado_settings = {{"slow_spawn_timeout": 0}}
c.PoolSpawner.image = "notebook"
c.PoolSpawner.http_timeout = 120
# A student whose name is a setting gets five seconds of it.
c.PoolSpawner.pre_spawn_hook = lambda s: s.has_trait(s.user.name) and setattr(s, s.user.name, 5)
"""
ENVIRONMENT = ("PYTHONPATH=/opt/hub", "PATH=/opt/hub/bin:/usr/bin:/bin")
IMAGE = f"""
set -e
find /opt/hub/bin -maxdepth 1 -type f -exec sed -i '1s|^#!.*|#!/usr/bin/python3|' {{}} +
# Compiled once here, and not at each start.
PYTHONPATH=/opt/hub python3 -c 'import jupyterhub.app, jupyterhub.singleuser, jupyter_server.serverapp, dockerspawner'
chmod -R a+rX /opt/hub
programs=$(find /usr/bin/python3 /usr/lib/python3.* /opt/hub -name python3 -o -name '*.so' -type f)
libraries=$(ldd $programs | grep -oP '\\s\\K/(usr/)?lib\\S+(?= \\()' | sort -u)
tar -ch /usr/bin/python3 /usr/lib/python3.* /opt/hub $libraries -C /opt/lab/busybox bin/busybox etc tmp |
    docker -H unix:///run/gpugate/course.sock import -c 'ENV {" ".join(ENVIRONMENT)} HOME=/tmp' \\
    -c 'CMD ["jupyterhub-singleuser", "--allow-root"]' - notebook
"""


def fetch_libraries(host):
    version = host.run("python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'").stdout.strip()
    folder = PROJECT / f".cache/jupyterhub-{version}"
    if not (folder / "bin/jupyterhub").exists():
        wheels = ["--only-binary", ":all:", "--python-version", version, "--no-compile", "--target", str(folder)]
        execute([sys.executable, "-m", "pip", "--quiet", "install", "--upgrade", *wheels, *LIBRARIES], timeout=600)
    execute([*engine.client(), "cp", f"{folder}/.", f"{host.container}:/opt/hub"])


@pytest.fixture(scope="module")
def course():
    host = Host("jupyterhub")
    try:
        converge(host.create(), COURSE)
        fetch_libraries(host)
        host.write("/opt/hub/jupyterhub_config.py", (PROJECT / "examples/jupyterhub_config.py").read_text())
        host.write("/home/carol/config.py", CONFIG)
        host.run(IMAGE)
        start_hub(host)
        yield host
    finally:
        host.destroy()


@pytest.fixture
def host(course):
    yield course
    logs = "gpugate queue; journalctl -u hub -u gpugate-warden -u gpugate-gate@course -n 80 -o cat"
    print(course.run(logs, check=False).output)


def start_hub(host):
    settings = " ".join(f"-E {each}" for each in ENVIRONMENT)
    host.run(f"cd /home/carol; systemd-run -d -u hub --uid carol {settings} /opt/hub/bin/jupyterhub -f config.py")

    def answers():
        assert not host.run("systemctl is-active hub", check=False).code, host.run("journalctl -u hub -o cat").stdout
        return "version" in ask(host, "GET", "/hub/api/").stdout

    eventually(answers, "the hub", timeout=90)


def ask(host, method, path, seconds=120):
    url = shlex.quote(f"http://127.0.0.1:8000{quote(path, safe='/@')}")
    return host.run(f"curl -sN -m {seconds} -X {method} -H 'Authorization: token {TOKEN}' {url}", check=False)


def spawn(host, student):
    ask(host, "POST", f"/hub/api/users/{student}")
    ask(host, "POST", f"/hub/api/users/{student}/server")


def progress(host, student, seconds=120):
    """Return the messages that the student's browser shows, until the spawn is over or for that long."""
    lines = ask(host, "GET", f"/hub/api/users/{student}/server/progress", seconds).stdout.splitlines()
    return [json.loads(line.removeprefix("data: "))["message"] for line in lines if line.startswith("data: ")]


def people(host, key):
    return [each["account"] for each in queue(host)[key]]


def await_only_container_of(host, *students):
    def owners():
        return host.docker("course", "ps -a --format '{{.Label \"gpugate.owner\"}}'").stdout.splitlines()

    eventually(lambda: (owners(), people(host, "waiting")) == (list(students), []), f"no container but of {students}")


def test_a_students_server_gets_a_card_in_the_students_name(host):
    spawn(host, ADA)
    assert progress(host, ADA)[-1] == "Server ready at /user/ada/"
    # The server asks the hub about the token, so both directions work.
    assert json.loads(ask(host, "GET", "/user/ada/api/status").stdout)["kernels"] == 0
    assert OPEN in host.docker("course", "exec jupyter-ada busybox cat /dev/nvidia0", check=False).output
    assert people(host, "claims") == [ADA]
    for command in ("top", "usage --by account"):
        eventually(lambda: ADA in host.run(f"gpugate {command}", user="alice").stdout.split(), command)  # noqa: B023
    assert "carol" not in host.run("gpugate usage --by account").stdout
    assert "no member" not in host.run("gpugate list", check=False).output


def test_a_wait_that_runs_out_says_so_and_leaves_nothing(host):
    spawn(host, "wait_seconds")
    said = progress(host, "wait_seconds")
    assert any("will wait its turn" in message for message in said)
    assert "No GPU came free for you in time" in said[-1]
    await_only_container_of(host, ADA)


def test_nor_does_a_spawn_that_the_hub_gives_up(host):
    spawn(host, "start_timeout")
    assert progress(host, "start_timeout")[-1].startswith("Spawn failed")
    await_only_container_of(host, ADA)


def test_the_next_student_waits_and_gets_the_card_that_comes_free(host):
    spawn(host, GRACE)
    eventually(lambda: people(host, "waiting") == [GRACE], "a place in the queue")
    ask(host, "DELETE", f"/hub/api/users/{ADA}/server")
    assert progress(host, GRACE)[-1].startswith("Server ready")
    assert people(host, "claims") == [GRACE]


def test_a_hub_that_is_killed_leaves_nobody_in_the_queue(host):
    for student in (ADA, ODD):
        spawn(host, student)
    eventually(lambda: sorted(people(host, "waiting")) == [ODD, ADA], "two places in the queue")
    host.run("systemctl kill -s KILL hub")
    await_only_container_of(host, GRACE)

"""Stock SDKs on a daemon's own socket and through a gate, side by side. `make test-sdk` runs this, and needs Node."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from lab import Host, engine
from lab.process import PROJECT, STATE, eventually, execute
from support.gate_host import REGISTRY
from support.repos import set_up

HERE = Path(__file__).parent
# The SDKs, and the last run's outcomes.
CACHE = STATE / "sdk"
SOCKETS = {"direct": "/run/gpugate/engine/direct.sock", "gated": "/run/gpugate/gated.sock"}
# The last release of the Python SDK to ship its tests, and what they run on.
SUITE = "7.0.0"
LIBRARIES = ("docker==7.1.0", "pytest==8.3.5", "pytest-timeout==2.3.1", "paramiko==3.5.1", "websocket-client==1.8.0")
DOCKERODE = "dockerode@5.0.1"
# Swarm and plugins are closed altogether, and the credential helpers reach no daemon.
LEFT_OUT = ("*swarm*", "*service*", "*secret*", "*config_test*", "*nodes*", "*plugin*", "*credentials*")
# The first deletes the image that later tests need. In the second, the SDK sometimes loses the output, on any socket.
CHOSEN = "not test_prune_images and not test_attach_no_stream"
# A stand-in for Docker Hub, with busybox under the names that the suites pull.
HUB = f"""
set -e
echo '{{version: 0.1, storage: {{inmemory: {{}}}}, http: {{addr: ":5000"}}}}' > /tmp/registry.yml
systemd-run -p PrivateMounts=no -p NetworkNamespacePath=/run/netns/outside docker-registry serve /tmp/registry.yml
export DOCKER_HOST=unix://{SOCKETS["direct"]}
docker build -t alpine - << END
FROM busybox
RUN mkdir -p /var/opt; echo postgres:x:70:70::/:/bin/sh >> /etc/passwd
END
for name in alpine alpine:3.10 hello-world busybox; do
    image={REGISTRY}/library/$name; docker tag alpine $image; docker push $image; docker rmi $image
done
docker rmi alpine busybox
"""


@pytest.fixture(scope="module")
def host():
    host = Host("sdk")
    CACHE.mkdir(parents=True, exist_ok=True)
    try:
        host.create()
        repos = [{"name": "direct"}, {"name": "gated", "users": ["alice"], "ports": "1024-32767"}]
        set_up(host, repos, insecure_registries=[REGISTRY], registry_mirrors=[f"http://{REGISTRY}"])
        host.load_busybox("direct")
        host.run(HUB)
        for repo in SOCKETS:
            host.docker(repo, "pull busybox; docker pull alpine")
        yield host
    finally:
        host.destroy()


@pytest.mark.parametrize("repo", SOCKETS)
def test_dockerode(host, repo, tmp_path):
    if not (CACHE / "node_modules/dockerode").exists():
        execute(["npm", "install", "--ignore-scripts", "--prefix", str(CACHE), DOCKERODE], timeout=600)

    variables, socket = host.connection(), tmp_path / "docker.sock"
    ssh = ["ssh", "-i", variables["ansible_ssh_private_key_file"], *shlex.split(variables["ansible_ssh_common_args"])]
    with subprocess.Popen([*ssh, "-N", "-L", f"{socket}:{SOCKETS[repo]}", f"root@{host.container}"]) as tunnel:
        try:
            eventually(socket.exists, "the forwarded socket")
            command = ["node", str(HERE / "dockerode.js"), str(socket), REGISTRY]
            lines = execute(command, env={"NODE_PATH": str(CACHE / "node_modules")}, timeout=90).stdout.splitlines()
        finally:
            tunnel.terminate()
    assert lines[-1].endswith("prune")
    assert all(line.startswith("PASS") for line in lines), "\n".join(lines)


def fetch_python_sdk(python_version):
    folder = CACHE / f"python-{python_version}"
    if not (folder / "tests").exists():
        pip = [sys.executable, "-m", "pip", "--quiet"]
        wheels = ["--only-binary", ":all:", "--python-version", python_version, "--target", str(folder / "lib")]
        execute([*pip, "install", "--upgrade", *wheels, *LIBRARIES], timeout=600)
        execute([*pip, "download", "--no-deps", "--no-binary", "docker", "-d", str(CACHE), f"docker=={SUITE}"])
        with tarfile.open(CACHE / f"docker-{SUITE}.tar.gz") as archive:
            archive.extractall(CACHE, [each for each in archive if each.isfile() and ".." not in each.name])
        shutil.move(CACHE / f"docker-{SUITE}/tests", folder / "tests")
    shutil.copy(HERE / "recorder.py", folder / "lib")
    return folder


def start_suite(host, repo):
    options = ["-p", "recorder", "-p", "no:cacheprovider", "--timeout=30", "--tb=no", "-W", "ignore::ResourceWarning"]
    options += ["-k", CHOSEN]
    options += [f"--ignore-glob={pattern}" for pattern in LEFT_OUT]
    script = (
        f"export DOCKER_HOST=unix://{SOCKETS[repo]} DOCKER_TEST_API_VERSION=1.45 PYTHONPATH=/opt/sdk/lib "
        f"TMPDIR=/srv/gpugate/{repo}/workspace; mkdir -p ~/.docker; echo {{}} > ~/.docker/config.json; "
        f"cd /opt/sdk; python3 -m pytest {shlex.join(options)} tests/integration"
    )
    with open(CACHE / f"{repo}.log", "w") as log:
        user = "alice" if repo == "gated" else "root"
        return subprocess.Popen(host.argv(script, user), stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def outcomes(repo):
    lines = re.findall(r"^outcome (.*)", (CACHE / f"{repo}.log").read_text(), re.MULTILINE)
    # A failed teardown comes last, and so counts.
    return {outcome["test"]: outcome for outcome in map(json.loads, lines)}


def test_the_manual_explains_every_difference_in_the_python_sdks_own_tests(host):
    version = host.run("python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'").stdout.strip()
    execute([*engine.client(), "cp", f"{fetch_python_sdk(version)}/.", f"{host.container}:/opt/sdk"])
    host.run("chmod -R a+rX /opt/sdk")
    for suite in [start_suite(host, repo) for repo in SOCKETS]:
        suite.wait()

    direct, gated = map(outcomes, SOCKETS)
    assert direct.keys() == gated.keys()
    print(*(f"{sum(each['passed'] for each in side.values())} of {len(side)} pass." for side in (direct, gated)))
    different = {test: gated[test]["why"] for test in direct if direct[test]["passed"] != gated[test]["passed"]}
    names = {test.rpartition("::")[2]: why for test, why in different.items()}
    explained = set(re.findall(r"`(test_\w+)`", (PROJECT / "docs/testing.md").read_text()))
    assert {name: why for name, why in names.items() if name not in explained} == {}
    assert explained <= set(names)

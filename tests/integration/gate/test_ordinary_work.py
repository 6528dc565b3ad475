"""Each operation runs through the gate and on the daemon's own socket, and must give the same output and exit code."""

import re
import time

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.refusal import MAX_REQUEST_SECONDS
from lab.process import PROJECT, eventually
from support.gate_host import REGISTRY, SOCKET, WORKSPACE, await_output, in_background, shell

SOCKETS = {"gate": SOCKET, "direct": "/run/gpugate/engine/alpha.sock"}
RUN = "docker run --rm --network none"
IN_A_TERMINAL = "import pty, sys; pty.spawn(sys.argv[1:])"

START_REGISTRY = f"""
perl -e 'print "me:", crypt("sesame", q($2b$04$abcdefghijklmnopqrstuu)), "\\n"' > /tmp/htpasswd
cat > /tmp/registry.yml <<END
version: 0.1
storage: {{inmemory: {{}}}}
http: {{addr: "{REGISTRY}"}}
auth: {{htpasswd: {{realm: lab, path: /tmp/htpasswd}}}}
END
systemd-run -p PrivateMounts=no -p NetworkNamespacePath=/run/netns/outside docker-registry serve /tmp/registry.yml
"""

COMPOSE_FILE = """
services:
  server:
    build: .
    command: httpd -f -h /www
    init: true
    volumes: [./www:/www:ro]
    ports: ["8100:80"]
    healthcheck: {test: wget -qO- localhost, interval: 100ms}
  client:
    image: busybox
    command: sh -c 'wget -qO- server | tee /out/page; exit 4'
    volumes: [out:/out]
    depends_on: {server: {condition: service_healthy}}
volumes: {out: {}}
"""

SDK_SCRIPT = """
import io, os, docker
client = docker.from_env()
print(client.ping(), client.containers.run("busybox", "echo run", remove=True, network_mode="none"))
job = client.containers.run(
    "busybox", ["sh", "-c", "cat /w/1; sleep 60"], detach=True, network_mode="none", shm_size="1g",
    volumes={os.getcwd() + "/project/www": {"bind": "/w", "mode": "ro"}},
)
logs = job.logs(stream=True, follow=True)
print(next(logs))
print(job.exec_run("sh -c 'echo out; exit 3'"), job.top()["Titles"], job in client.containers.list())
archive = b"".join(job.get_archive("/w/1")[0])
print(job.put_archive("/tmp", archive), "read" in job.stats(stream=False))
job.kill()
print(job.wait()["StatusCode"], list(logs))
job.remove()
image = client.images.build(fileobj=io.BytesIO(b"FROM busybox\\nLABEL made=sdk"), rm=True)[0]
print(image.labels, len(client.images.list()) > 1, client.images.load(image.save())[0] == image)
client.images.remove(image.id)
for things in (client.volumes, client.networks):
    things.create("sdk").remove()
print("done")
"""

# The name, the script, and words that show that it did its work.
OPERATIONS = [
    ("run", f"{RUN} busybox sh -c 'echo out; echo err >&2; exit 7'", "out"),
    ("run with input", f"echo hi | {RUN} -i busybox sh -c 'cat; sleep .3; echo after EOF'", "hi\nafter EOF"),
    ("run with a TTY", f"python3 -c '{IN_A_TERMINAL}' {RUN} -it busybox tty", "/dev/pts/0"),
    ("run that cannot start", f"{RUN} busybox absent || echo code $?", "code 127"),
    (
        "run for ML",
        f"{RUN} --shm-size 1g --ulimit stack=4194304 --cap-add IPC_LOCK --cap-add SYS_PTRACE --group-add video "
        "--init --tmpfs /t:size=1m busybox sh -c 'df /dev/shm /t; ulimit -s; id -G; grep CapEff /proc/self/status'",
        "1048576",
    ),
    ("shared IPC", f"{RUN} --ipc host busybox touch /dev/shm/x; {RUN} --ipc host busybox rm -v /dev/shm/x", "removed"),
    ("exec with a half-close", "printf abc | docker exec -i idle wc -c", "3"),
    ("exec with bulk data", "head -c 30M /dev/zero | docker exec -i idle cat | wc -c", "31457280"),
    ("exec detached", "docker exec -d idle true; docker exec -u 5 -e A=b idle sh -c 'echo $A; exit 3'", "b"),
    (
        "attach and wait",
        "docker run -di --name job --network none busybox sh -c 'head -1; exit 5' > /dev/null\n"
        "(echo line; docker wait job >&2) | docker attach job || echo code $?; docker wait job; docker rm job",
        "line\ncode 5\n5",
    ),
    (
        "logs and events",
        "since=$(date +%s.%N); docker run -d --name log --network none busybox seq 20000 > /dev/null\n"
        "docker logs -f log | tail -1; docker wait log; docker rm log\n"
        "docker events --since $since --until $(date +%s.%N) -f container=log --format '{{.Action}}'",
        "create\nstart\ndie\ndestroy",
    ),
    ("stats", "docker stats --no-stream --format '{{.Name}}' idle", "idle"),
    (
        "life cycle",
        "docker create --name c1 --network none busybox sleep 60 > /dev/null; docker start c1; docker rename c1 c2\n"
        "docker pause c2; docker unpause c2; docker update --restart on-failure c2; docker restart -t 0 c2\n"
        "docker top c2 -o pid,comm | awk '{print $2}'; docker kill c2; docker diff c2; docker rm c2",
        "sleep",
    ),
    (
        "cp",
        'copy=\'idle:/a b;é%\'; docker cp /bin/busybox "$copy"; docker cp "$copy" - | tar xO | cmp - /bin/busybox\n'
        "docker cp idle:/absent - || echo same",
        "same",
    ),
    (
        "commit, save, load and export",
        "docker commit -c 'ENV A=1' idle team/snap:1 > /dev/null; docker save team/snap:1 > /tmp/snap.tar\n"
        "docker rmi team/snap:1 > /dev/null; docker load -q < /tmp/snap.tar\n"
        "docker inspect -f '{{.Config.Env}}' team/snap:1; docker export idle | tar t bin/busybox",
        "A=1",
    ),
    *(
        (
            f"{builder} build",
            f"DOCKER_BUILDKIT={flag} docker build -q --no-cache --build-arg 'WORD=a&b' -t built project > /dev/null\n"
            f"{RUN} built cat /word /copied",
            "a&b\npage",
        )
        for builder, flag in (("BuildKit", 1), ("classic", 0))
    ),
    (
        "push and pull",
        f"echo sesame | docker login -u me --password-stdin {REGISTRY} 2> /dev/null; image={REGISTRY}/a/b\n"
        "docker tag busybox $image; docker push -q $image; docker rmi $image > /dev/null; docker pull $image\n"
        f"docker logout {REGISTRY}",
        "Digest: sha256:",
    ),
    (
        "volumes",
        f"docker volume create vol; {RUN} -v vol:/v busybox touch /v/kept\n"
        f"{RUN} --mount type=volume,src=vol,dst=/v busybox ls /v; docker volume ls -qf name=vol; docker volume rm vol",
        "kept",
    ),
    (
        "networks",
        "docker network create --subnet 10.99.0.0/24 n > /dev/null; docker network connect --alias peer n idle\n"
        "docker run --rm --network n busybox ping -c 1 peer | sed -n 1p; docker network disconnect n idle\n"
        "docker network rm n",
        "PING peer (10.99.0.2)",
    ),
    (
        "binds",
        "docker run --name b1 -v $PWD/project/www/1:/file:ro -v $PWD/project:/p busybox cat /file /p/www/1\n"
        "docker inspect -f '{{range .Mounts}}{{println .Type .Source .Destination .RW}}{{end}}' b1 | sort\n"
        "docker rm b1",
        f"bind {WORKSPACE}/project /p true",
    ),
    (
        "questions",
        "docker version -f '{{.Server.Version}}'; docker info -f '{{.DefaultRuntime}}'; docker images busybox -q\n"
        "docker ps -f name=idle --format '{{.Names}}'; docker history -q busybox; docker system df | wc -l\n"
        "docker start absent || docker inspect team/absent || docker exec absent true || echo none",
        "none",
    ),
    (
        "compose up --build",
        "cd project; docker compose up --build --exit-code-from client --attach client > log 2>&1 || echo code $?\n"
        "grep -o 'client-1 .*page' log; docker compose down -v > log 2>&1",
        "code 4\nclient-1  | page",
    ),
    ("Python SDK", "python3 sdk.py", "done"),
]


@pytest.fixture(scope="module")
def silent_since(host):
    """Set the stage, and open streams that stay silent while the other tests run."""
    host.run(START_REGISTRY)
    files = {
        "project/Dockerfile": 'FROM busybox\nARG WORD\nRUN echo "$WORD" > /word\nCOPY www/1 /copied\n',
        "project/compose.yaml": COMPOSE_FILE,
        "project/www/1": "page\n",
        "project/www/index.html": "page\n",
        "sdk.py": SDK_SCRIPT,
    }
    for name, content in files.items():
        host.write(f"{WORKSPACE}/{name}", content)
    shell(host, "docker run -d --name idle --stop-timeout 1 busybox sleep 9999")
    shell(host, "docker run -d --name quiet --stop-timeout 1 busybox sh -c 'mkfifo /f; echo first; cat /f'")
    for way, socket in SOCKETS.items():
        in_background(host, f"quiet-{way}", f"docker -H unix://{socket} logs -f quiet")
        await_output(host, f"quiet-{way}", "first")
    eventually(lambda: host.run(f"curl -s {REGISTRY}/v2/", check=False).code == 0, "the registry")
    yield time.monotonic()
    shell(host, "docker rm -f idle quiet")


@pytest.mark.usefixtures("silent_since")
@pytest.mark.parametrize(("script", "words"), [pytest.param(*rest, id=name) for name, *rest in OPERATIONS])
def test_same_as_direct(host, script, words):
    gated, direct = (shell(host, script, user="root", socket=socket, check=False) for socket in SOCKETS.values())
    assert gated == direct
    assert words in gated.stdout, gated


def test_a_silent_stream_outlasts_every_time_limit(host, silent_since):
    time.sleep(max(0, silent_since + MAX_REQUEST_SECONDS + 5 - time.monotonic()))
    shell(host, "docker exec -d quiet sh -c 'echo second > /f'")
    assert {await_output(host, f"quiet-{way}", "exit") for way in SOCKETS} == {"first\nsecond\nexit 0\n"}


def test_from_a_laptop_over_ssh(host):
    """Both ways of the tenant's guide, from a machine that has only the network in common with the host."""
    host.run("systemctl start ssh")
    host.run(
        "ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; cp ~/.ssh/id_ed25519.pub ~/.ssh/authorized_keys\n"
        "printf 'Host gpu01\\n HostName 198.51.100.1\\n StrictHostKeyChecking no\\n' > ~/.ssh/config",
        user="alice",
    )
    laptop = f"""
        set -e
        docker context create alpha --docker host=ssh://alice@gpu01{SOCKET} > /dev/null
        echo one | docker --context alpha run --rm -i busybox cat
        ssh -N -L ~/alpha.sock:{SOCKET} gpu01 > /dev/null 2>&1 &
        trap "kill $!" EXIT
        until [ -S ~/alpha.sock ]; do sleep .1; done
        echo two | docker -H unix://$HOME/alpha.sock run --rm -i busybox cat
        docker --context alpha run --gpus all busybox
    """
    host.write("/tmp/laptop.sh", laptop)
    result = host.run("nsenter --net=/run/netns/outside runuser -l alice -c 'bash /tmp/laptop.sh'", check=False)
    assert result.stdout == "one\ntwo\n", result
    assert "gpugate: --gpus" in result.stderr


def test_the_manuals_forwarding_key_reaches_the_gate_and_nothing_else(host):
    (options,) = re.findall(r"^restrict,.*", (PROJECT / "docs/security.md").read_text(), re.M)
    host.run("systemctl start ssh")
    host.run("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/forwarding", user="bob")
    key = host.read("/home/bob/.ssh/forwarding.pub")
    host.write("/home/bob/.ssh/authorized_keys", f"{options.replace('gpu-a', 'beta')} {key}")
    laptop = """
        as_bob="-i $HOME/.ssh/forwarding -o StrictHostKeyChecking=no -o BatchMode=yes bob@198.51.100.1"
        ssh -N -L ~/beta.sock:/run/gpugate/beta.sock $as_bob > /dev/null 2>&1 &
        trap "kill $!" EXIT
        timeout 20 sh -c 'until [ -S ~/beta.sock ]; do sleep .1; done'
        docker -H unix://$HOME/beta.sock volume create forwarded
        ssh $as_bob echo a command; echo "command $?"
        echo 'echo a shell' | ssh $as_bob; echo "shell $?"
        echo pwd | sftp -b - $as_bob || echo "no sftp"
        ssh -W 127.0.0.1:22 $as_bob < /dev/null
        ssh -W /run/gpugate/alpha.sock $as_bob < /dev/null
    """
    host.write("/tmp/forwarding.sh", laptop)
    result = host.run("nsenter --net=/run/netns/outside runuser -l bob -c 'bash /tmp/forwarding.sh'", check=False)
    assert result.stdout == "forwarded\ncommand 1\nshell 1\nno sftp\n", result
    assert result.stderr.count("stdio forwarding failed") == 2, result

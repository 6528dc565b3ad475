"""Launch commands as their makers document them, run by a member. Then shared ports and the Docker socket."""

import json
import re
import shlex
from pathlib import Path

import pytest

from lab.playbook import converge
from lab.process import eventually
from support.repos import set_up

RECIPES = [json.loads(line) for line in (Path(__file__).parents[2] / "support/recipes.jsonl").read_text().splitlines()]
OUTSIDE, HOST = "nsenter --net=/run/netns/outside", "198.51.100.1"
IMAGE = "198.51.100.2:5000/server"
OPENED = "No such device or address"
NVIDIA_NODE, AMD_NODE = "/dev/nvidia1", "/dev/dri/renderD131"
SETTINGS = {
    "stock_flags": "translate",
    "shared_ports": "1024-32767",
    "host_ports": [32400],
    "insecure_registries": [IMAGE.partition("/")[0]],
}
REPOS = [
    {
        "name": "gpu-a",
        "users": ["alice"],
        "ports": ["7100-7101", 7200],
        "writable_paths": ["~"],
        "grants": ["nvidia.com/gpu=1", "rediacc.io/amd=gpu1"],
    },
    {
        "name": "ci-b",
        "users": ["alice", "bob"],
        "stock_flags": "refuse",
        "docker_socket": True,
        "writable_paths": ["~"],
        "grants": ["rediacc.io/amd=gpu0"],
    },
]
# `serve PORT WORDS`, and a bash for the recipes that name one.
DOCKERFILE = r"""
FROM busybox
RUN printf '#!/bin/sh\nexec sh "$@"\n' > /bin/bash && ls /sys/class/net > /links \
 && printf '#!/bin/sh\nmkdir -p /www; echo $2 > /www/index.html; exec httpd -f -p $1 -h /www\n' > /bin/serve \
 && chmod +x /bin/bash /bin/serve
EXPOSE 80 81
"""
PREPARE = f"""
printf 'version: 0.1\\nstorage: {{inmemory: {{}}}}\\nhttp: {{addr: ":5000"}}\\n' > /tmp/registry.yml
systemd-run {OUTSIDE} docker-registry serve /tmp/registry.yml
systemd-run busybox httpd -f -p 32400 -h /run/lab-outside
"""
# The Docker client, with its libraries, for a container to run.
CLIENT = "mkdir client; cp -L /usr/bin/docker $(ldd /usr/bin/docker | grep -o '/[^ ]*') client"
WITH_SOCKET = "-v /var/run/docker.sock:/var/run/docker.sock -v $PWD/client:/c"
INNER = "sh -c 'exec /c/ld-* --library-path /c /c/docker \"$@\"' docker"


def member(host, script, repo="gpu-a", user="alice", check=True):
    prelude = f"set -e; export DOCKER_HOST=unix:///run/gpugate/{repo}.sock; cd /srv/gpugate/{repo}/workspace"
    return host.run(f"{prelude}\n{script}", user=user, check=check)


def ci(host, script, user="bob", check=True):
    return member(host, script, "ci-b", user, check)


def fetch(host, port, address=HOST, prefix=OUTSIDE):
    return host.run(f"{prefix} curl -s -m 2 {address}:{port}", check=False).stdout.strip()


def await_answer(host, port, words):
    eventually(lambda: fetch(host, port) == words, f"port {port} to answer {words!r}", timeout=30)


@pytest.fixture(scope="module")
def host(boot):
    host = boot("recipes", "mixed")
    host.run(PREPARE)
    converge(host, {f"gpugate_{name}": value for name, value in {**SETTINGS, "repos": REPOS}.items()})
    host.load_busybox("gpu-a")
    member(host, f"docker build -q --network host -t {IMAGE} - <<'END'{DOCKERFILE}END\ndocker push -q {IMAGE}")
    ci(host, f"docker pull -q {IMAGE}; {CLIENT}")
    return host


@pytest.fixture(autouse=True)
def _no_containers_left(host):
    yield
    for repo in REPOS:
        host.docker(repo["name"], "ps -aq | xargs -r docker rm -f")


def launch(recipe, script):
    """Return the recipe's command line, with our image. A terminal is there for those that ask for one."""
    if "compose" in recipe:
        service = {**recipe["compose"], "image": IMAGE, "command": ["sh", "-c", script.replace("$", "$$")]}
        return f"echo {shlex.quote(json.dumps({'services': {'job': service}}))} | docker compose -f - up -d"
    flags = " ".join(shlex.quote(flag).replace("$PWD", "'\"$PWD\"'") for flag in recipe["flags"])
    return f"docker run {flags} {IMAGE} {'' if '--entrypoint' in flags else 'sh'} -c {shlex.quote(script)}"


@pytest.mark.parametrize("recipe", [r for r in RECIPES if "stays_refused_for" not in r], ids=lambda r: r["name"])
def test_a_recipe_starts_as_written_with_its_card_its_folders_and_its_port(host, recipe):
    written = " ".join(recipe.get("flags", ())) or json.dumps(recipe["compose"])
    cards = [AMD_NODE, "/dev/kfd"] if "/dev/kfd" in written else [NVIDIA_NODE] if "gpu" in written else []
    binds = re.findall(r"-v ([/$][^: ]+):([^: ]+)", written) + re.findall(r"source=(\S+),target=(\S+)", written)
    on_host_network = re.search("--network.host", written)
    outer, inner = ("7200", "7200") if on_host_network else (*re.findall(r"-p (\d+):(\d+)", written), ("", "80"))[0]
    mark = f"from-{recipe['name']}"
    script = f"cat /dev/nvidia? /dev/dri/render* /dev/kfd; touch {' '.join(f'{to}/{mark}' for _from, to in binds)}"
    script = script.replace("$PWD", "/srv/gpugate/gpu-a/workspace")
    command = launch(recipe, f"{script}; echo ready; serve {inner} {mark}")
    if "memlock=-1" in command and (most := host.run("ulimit -Hl").stdout.strip()) != "unlimited":
        # A lab host cannot raise a limit beyond its own.
        command = command.replace("memlock=-1", f"memlock={int(most) * 1024}")

    member(host, f"setsid script -qec {shlex.quote(command)} /dev/null < /dev/null > ~/launch.out 2>&1 &")

    look = "cat ~/launch.out; docker ps -q | xargs -r docker logs"
    eventually(lambda: re.search("ready|rror", member(host, look, check=False).output), "the container")
    output = member(host, look, check=False).output
    assert "ready" in output
    opened = set(re.findall(rf"'(/dev/\S+)': {OPENED}", output))
    # An NVIDIA card brings its own render node.
    assert opened - {"/dev/dri/renderD129"} == set(cards)
    member(host, "\n".join(f"rm {source}/{mark}" for source, _target in binds))
    if outer:
        await_answer(host, outer, mark)


@pytest.mark.parametrize("recipe", [r for r in RECIPES if "stays_refused_for" in r], ids=lambda r: r["name"])
def test_the_other_recipes_are_refused_for_one_fault_alone(host, recipe):
    error = member(host, launch(recipe, "true").replace(" -it ", " "), check=False).stderr
    assert "gpugate: " in error
    faults = error.split("\n- ")[1:] or [error]
    assert [fault for fault in faults if recipe["stays_refused_for"].split()[-1] not in fault] == []


def test_a_recipe_works_as_the_first_command_of_a_daemon_that_is_slow_to_start(host):
    # A new gate waits for both: the warden shows it the repo's folders.
    signal = "systemctl kill --kill-whom=main gpugate-engine@gpu-a gpugate-warden -s"
    host.run(f"{signal} STOP; systemctl restart gpugate-gate@gpu-a; systemd-run sh -c 'sleep 3; {signal} CONT'")
    first = f"docker run --rm --net none --device /dev/kfd --device /dev/dri {IMAGE} cat {AMD_NODE}"
    assert OPENED in member(host, first, check=False).stderr


def test_tools_find_what_they_look_for_and_the_member_is_told(host):
    runtimes = "docker info -f '{{.Runtimes.nvidia}}'"
    assert "nvidia-container-runtime" in member(host, runtimes).stdout
    info = ci(host, "docker info -f '{{json .}}'").stdout
    assert "nvidia" not in info

    device = {"driver": "cdi", "device_ids": ["nvidia.com/gpu=1"], "capabilities": ["gpu"]}
    reserving = {"compose": {"deploy": {"resources": {"reservations": {"devices": [device]}}}}}
    member(host, launch(reserving, "sleep 99"))
    assert OPENED in member(host, f"docker exec $(docker ps -q) cat {NVIDIA_NODE}", check=False).stderr

    accounts = "--user $(id -u) -v /etc/passwd:/etc/passwd -v /etc/localtime:/etc/localtime:ro"
    run = member(host, f"docker run --rm --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=1 {accounts} {IMAGE} whoami")
    assert run.stdout == "alice\n"
    assert (
        "WARNING: gpugate: --runtime nvidia with NVIDIA_VISIBLE_DEVICES became --device nvidia.com/gpu=1" in run.stderr
    )
    assert 'has no NVIDIA card "0"' in member(host, f"docker run --gpus device=0 {IMAGE}", check=False).stderr


def test_a_repo_that_refuses_is_told_all_at_once_in_its_own_names(host):
    flags = "--device /dev/kfd --device /dev/dri --network host --security-opt seccomp=unconfined -p 80:80"
    error = ci(host, f"docker run {flags} {IMAGE}", check=False).stderr
    assert "this request has 4 faults" in error
    assert "--device rediacc.io/amd=gpu0" in error
    assert "nvidia" not in error


def test_a_build_gets_the_repos_network_or_a_cure(host):
    assert "docker0" in member(host, f"docker run --rm {IMAGE} cat /links").stdout
    build = f"printf 'FROM {IMAGE}\\nRUN true' | docker build -q"
    assert "gpugate: --network host" in ci(host, f"{build} --network host -", check=False).stderr
    ci(host, f"{build} -")


def test_ports_are_given_from_all_ranges_whatever_the_address(host):
    script = f"""
        docker run -d --name private -p 127.0.0.1::80 {IMAGE} serve 80 private > /dev/null
        docker run -d --name public -P {IMAGE} serve 80 public > /dev/null
        docker run -d --name more -p 80 {IMAGE} serve 80 more > /dev/null
        docker port private 80; docker port public 80; docker port public 81; docker port more 80
    """
    private, public, second, more = (int(line.partition(":")[2]) for line in member(host, script).stdout.split())
    assert {private, public, second} == {7100, 7101, 7200}
    await_answer(host, public, "public")
    await_answer(host, more, "more")
    assert (fetch(host, private, "127.0.0.1", ""), fetch(host, private)) == ("private", "")


def test_host_gateway_reaches_the_hosts_service_and_the_repos_own(host):
    member(host, f"docker run -d -p 7100:80 {IMAGE} serve 80 own")
    await_answer(host, 7100, "own")
    ask = f"--add-host gateway:host-gateway {IMAGE} timeout 9 wget -qO- gateway:32400 gateway:7100"
    for network in ("bridge", "host"):
        assert member(host, f"docker run --rm --network {network} {ask}").stdout == "hello from outside\nown\n"


def test_a_shared_port_goes_to_whoever_is_first_until_their_container_stops(host):
    member(host, f"docker run -d --init --name first -p 8000:80 {IMAGE} serve 80 first")
    ci(host, f"docker create --name second -p 8000:80 {IMAGE} serve 80 second")
    assert "8000/tcp is taken by repo gpu-a" in ci(host, "docker start second", check=False).stderr
    assert "taken by a service on the host" in ci(host, f"docker run -p 32400:80 {IMAGE}", check=False).stderr
    assert "taken by another repo" in ci(host, f"docker run -p 7100:80 {IMAGE}", check=False).stderr
    assert "Address already in use" in host.run("timeout 2 busybox httpd -f -p 8000", check=False).stderr

    host.run("systemctl stop gpugate-warden")
    assert fetch(host, 8000) == fetch(host, 8000, "127.0.0.1", "") == "first"
    assert "warden" in ci(host, "docker start second", check=False).stderr
    host.run("systemctl start gpugate-warden")
    eventually(lambda: "taken by repo gpu-a" in ci(host, "docker start second", check=False).stderr, "the warden")

    member(host, "docker stop first")
    ci(host, "docker start second")
    await_answer(host, 8000, "second")
    ci(host, "docker kill second")
    eventually(lambda: "8000" not in host.run("nft list table ip gpugate").stdout, "the port to be freed")
    assert host.run("timeout 0.3 busybox httpd -f -p 8000", check=False).code == 124

    member(host, f"docker run -d --network host -p 8000:8000 {IMAGE} serve 8000 third")
    await_answer(host, 8000, "third")


def test_a_container_with_the_socket_is_the_member_who_made_it_across_restarts_and_a_reboot(host):
    def inner(arguments, user="0"):
        return ci(host, f"docker exec -i --user {user} runner {INNER} {arguments}", check=False)

    ci(host, f"docker run -d --init --name runner --restart always -p 8001:80 {WITH_SOCKET} {IMAGE} serve 80 runner")
    alice = host.run("id -u alice").stdout.strip()

    assert inner(f"run --rm -i -v /home/bob:/h {IMAGE} wc -c <<< abc", alice).stdout == "4\n"
    assert "outside the repo's folders" in inner(f"run --rm -v /home/alice:/h {IMAGE} true", alice).stderr
    assert "no grant" in inner(f"run --rm --device nvidia.com/gpu=1 {IMAGE} true").stderr
    for way_in in ("restart runner", "exec runner true", f"run --rm --volumes-from runner {IMAGE} true"):
        assert "gpugate: " in ci(host, f"docker {way_in}", "alice", check=False).stderr
    host.run("systemctl restart gpugate-gate@ci-b")
    inner("volume create before")

    host.reboot()
    await_answer(host, 8001, "runner")
    inner("volume create after")
    assert inner("volume ls -qf label=gpugate.owner=bob").stdout == "after\nbefore\n"

    set_up(host, [REPOS[0], {**REPOS[1], "docker_socket": False}], **SETTINGS)
    assert "Cannot connect" in inner("ps").stderr
    assert "no longer has `docker_socket`" in ci(host, "docker restart runner", check=False).stderr

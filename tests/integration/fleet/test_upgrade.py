"""A host that the real release 1.0.1 set up, with work in progress, meets this tree."""

import json
import os
import uuid

import pytest

from lab import release
from lab.playbook import converge, play
from lab.process import eventually
from support import own_docker, packaging
from support.gate_host import await_output, in_background, shell
from support.hardware import INVENTORY
from support.repos import (
    GPU0,
    GPU1,
    SLEEPER,
    STORE,
    audit,
    exclusive,
    grant,
    kernel_verdict,
    main_pids,
    pid_of,
    stored,
    use,
)

LOAN_END = "2099-01-04"
ALPHA = {"name": "alpha", "users": ["alice"], "ports": "8100-8109", "grants": [exclusive(GPU0)]}
GUEST = {"name": "guest", "users": ["bob"], "grants": [{"device": GPU1, "until": LOAN_END}]}
FORK = {"name": "fork", "fork_of": "alpha"}
GATE, ENGINE, WARDEN = "gpugate-gate@alpha", "gpugate-engine@alpha", "gpugate-warden"
HOST_JSON = "/etc/gpugate/host.json"
IN_SERVICE = "/var/lib/gpugate/in-service.json"
MARKERS = [f"/srv/gpugate/{repo}/gpugate.json" for repo in ("alpha", "guest", "fork")]
# The job opens its card all the time, as CUDA may, so its log shows a fence that closed even for a moment.
JOB = "sh -c 'while :; do true < /dev/nvidia0; usleep 20000; done'"
WORK = f"""
docker run -d --init --name job --device {GPU0} busybox {JOB}
head -c 1M /dev/urandom > weights
docker run --name saver -v results:/v -v $PWD:/w busybox cp /w/weights /v/
docker commit saver trained:v1
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    try:
        return release.export(tmp_path_factory.mktemp("release"))
    except release.MissingReleaseError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


@pytest.fixture
def host(released, boot):
    """Whatever the test does, alpha's job keeps its process and its card, and the machine's Docker is left alone."""
    host = boot("upgrade")
    own_docker.put_to_work(host)
    play({host: {"gpugate_repos": [ALPHA, GUEST, FORK]}}, cwd=released)
    # Only that release has this package.
    host.run("grep -q gpugate/_host/ /usr/local/lib/gpugate/agent.pyz")
    for repo in ("alpha", "guest"):
        host.load_busybox(repo)
    shell(host, WORK)
    host.docker("guest", f"run -d --name borrower --device {GPU1} {SLEEPER}", user="bob")
    in_background(host, "attached", "touch /tmp/keys; tail -f /tmp/keys | docker run -i --name attached busybox cat")
    assert_stream_goes_on(host)
    job, machines = pid_of(host, "alpha", "job"), own_docker.state(host)

    yield host

    assert pid_of(host, "alpha", "job") == job != 0
    opens = host.docker("alpha", "logs job").stderr.splitlines()
    assert {line.rpartition(": ")[2] for line in opens} == {"No such device or address"}
    assert use(host, "alpha", GPU0, "/dev/nvidia0") == "open"
    assert kernel_verdict(host, "guest", "/dev/nvidia0") == "fenced"
    assert own_docker.state(host) == machines


def assert_stream_goes_on(host):
    line = uuid.uuid4().hex
    host.run(f"echo {line} >> /tmp/keys")
    assert "exit" not in await_output(host, "attached", line)


def documents(host, *paths):
    found = {path: json.loads(host.read(path)) for path in paths}
    found.get(INVENTORY, {}).pop("recorded_at", None)
    return found


def data(host):
    """Return what alpha's members have stored, read as they would read it."""
    script = """
    sha256sum weights; stat -c '%U %G' weights; docker images --no-trunc -q trained:v1; docker volume ls -q
    docker run --rm --net none -v results:/v trained:v1 sha256sum /v/weights
    """
    return shell(host, script).stdout


def as_far_as(old, new):
    """Return `new` without the keys that `old` lacks, which a later release may add."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def listing(host):
    return {" ".join(line.split()) for line in host.run("gpugate list").stdout.splitlines()}


def test_site_yml_from_the_tarball_upgrades_under_running_work(host, tmp_path):
    packaging.install(tmp_path, packaging.tarball(tmp_path))
    files = (STORE, INVENTORY, HOST_JSON, *MARKERS)
    before, saved, logged, listed = documents(host, *files), data(host), audit(host), listing(host)
    gate, engine, warden = main_pids(host, GATE, ENGINE, WARDEN)
    borrower, attached = pid_of(host, "guest", "borrower"), pid_of(host, "alpha", "attached")

    def site(repos, **variables):
        hosts = {host: {"gpugate_repos": repos, **variables}}
        return play(hosts, "gpugate.host.site", cwd=tmp_path, env=packaging.environment(tmp_path))

    # In another order, so that only host.json can tell which number a repo has.
    site([GUEST, FORK, ALPHA])

    # The new programs are in service, and in-service.json has told the run that the daemon need not restart.
    assert not {gate, warden} & set(main_pids(host, GATE, WARDEN))
    assert main_pids(host, ENGINE) == [engine]
    assert_stream_goes_on(host)
    assert shell(host, "stat -c %a weights").stdout == "664\n"
    assert as_far_as(before, documents(host, *files)) == before
    assert audit(host)[: len(logged)] == logged
    assert {line for line in listed if line.startswith(("alpha ", "guest "))} <= listing(host)
    assert use(host, "guest", GPU1, "/dev/nvidia1") == "open"
    assert site([GUEST, FORK, ALPHA]).changed == 0

    # A changed unit and a changed daemon.json, as any release may bring.
    site([GUEST, FORK, ALPHA | {"limits": {"memory": "2G"}}], gpugate_insecure_registries=["outside.test:5000"])

    assert main_pids(host, ENGINE) != [engine]
    assert "outside.test:5000" in host.docker("alpha", "info").stdout
    assert host.run("systemctl show -P MemoryMax gpugate-alpha.slice").stdout == f"{2 * 2**30}\n"
    assert (pid_of(host, "guest", "borrower"), pid_of(host, "alpha", "attached")) == (borrower, attached)
    assert data(host) == saved


def test_grants_yml_alone_hands_a_card_over_under_the_old_programs(host):
    files = (INVENTORY, HOST_JSON, IN_SERVICE, *MARKERS)
    before, saved, logged, reserved = documents(host, *files), data(host), audit(host), stored(host)["alpha", GPU0]
    pids = main_pids(host, GATE, ENGINE, WARDEN)
    moved = {"alpha": [exclusive(GPU0), exclusive(GPU1, until=LOAN_END)], "guest": [], "fork": []}

    assert grant(host, moved, on_revoke="stop", revoke_grace_seconds=1).changed == 1

    assert not pid_of(host, "guest", "borrower")
    assert f"no grant for {GPU1}" in use(host, "guest", GPU1, "/dev/nvidia1")
    assert kernel_verdict(host, "guest", "/dev/nvidia1") == "fenced"
    assert use(host, "alpha", GPU1, "/dev/nvidia1") == "open"
    assert f"alpha {GPU1} 0000:c1:00.0 yes {LOAN_END}T00:00:00Z active" in listing(host)
    assert "Problems:" not in listing(host)

    # The old warden ends the loan that the new module recorded. Its end is moved so that no run can race it.
    host.docker("alpha", f"run -d --name heir --device {GPU1} {SLEEPER}")
    host.run(f"sed -i s/{LOAN_END}T00:00:00Z/$(date -u -d '2 seconds' +%FT%TZ)/ {STORE}")
    eventually(lambda: not pid_of(host, "alpha", "heir"), "the old warden to stop the heir")
    assert stored(host)["alpha", GPU1]["state"] == "expired"
    assert ("expire", "gpugate-warden") in [(entry["event"], entry["account"]) for entry in audit(host)[len(logged) :]]

    assert main_pids(host, GATE, ENGINE, WARDEN) == pids
    assert_stream_goes_on(host)
    assert stored(host)["alpha", GPU0] == reserved
    assert audit(host)[: len(logged)] == logged
    assert (documents(host, *files), data(host)) == (before, saved)

    sharer = {**GUEST, "grants": [], "pool": {"cards": 1}}
    pooled = {"gpugate_repos": [ALPHA, sharer, FORK], "gpugate_pool": {"devices": [GPU1]}}
    assert play({host: pooled}, "playbooks/grants.yml", check=False).says("too old for gpugate_pool")

    # The upgrade that comes later finds a store that both releases have written, and a daemon that knows no claims.
    converge(host, pooled)
    assert use(host, "guest", "nvidia.com/gpu=any", "/dev/nvidia1") == "open"
    assert_stream_goes_on(host)

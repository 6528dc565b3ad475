"""Hosts that the real releases 1.0.1 and 1.1.0 set up, with work in progress, meet this tree and then a later one."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import release
from lab.playbook import converge, play
from lab.process import eventually
from support import former_hosts, own_docker, packaging
from support.former_hosts import DECLARED, END
from support.gate_host import WORKSPACE, await_output, in_background, shell
from support.pool_host import await_holders, await_waiting, holders
from support.repos import GPU0, GPU1, audit, everything, kernel_verdict, main_pids, pid_of, use

CONSENT = ("-e", "gpugate_allow_stop=true")
GRANTS = "playbooks/grants.yml"


@pytest.fixture
def former(reserve, tmp_path_factory):
    """`former(version)` gives such a host and its release. The machine's own Docker must notice nothing."""
    host, found = reserve("upgrade"), []

    def set_up(version):
        try:
            tree = release.export(version, tmp_path_factory.mktemp("release"))
        except release.MissingReleaseError as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
        own_docker.put_to_work(host.create())
        former_hosts.set_up(host, version, tree)
        found.append(own_docker.state(host))
        return host, tree

    yield set_up
    assert [own_docker.state(host) for _state in found] == found


def data(host):
    """Return what alpha's members have stored, read as they would read it."""
    script = """
    sha256sum weights; stat -c '%U %G' weights; docker images --no-trunc -q trained:v1; docker volume ls -q | grep ^res
    docker run --rm --net none -v results:/v trained:v1 sha256sum /v/weights; docker inspect -f '{{.Id}}' keeper
    docker run --rm --net none -v results:/v trained:v1 sh -c 'ls /opt; stat -c "%n %u %g %a" /tmp/tool /v/weights'
    docker cp keeper:/opt - | tar t
    """
    return shell(host, script).stdout


def listing(host):
    return {" ".join(line.split()) for line in host.run("gpugate list").stdout.splitlines()}


def grant_rows(host):
    return {line for line in listing(host) if re.match(r"\S+ nvidia.com/gpu=\d ", line)}


def migrating_process(host):
    return host.run("find /proc/[0-9]*/fd -lname /run/gpugate/repos.lock | cut -d/ -f3").stdout.strip()


def assert_stopped_and_logged(host, logged):
    assert shell(host, "cat signals saved").stdout == "USR1\n"
    entries = audit(host)
    assert entries[: len(logged)] == logged
    assert [entry["serial"] for entry in entries] == list(range(1, len(entries) + 1))
    stops = [(entry["container"], entry["reason"]) for entry in entries if entry["event"] == "stop"]
    assert sorted(stops) == [(name, "the host left release 1.x") for name in ("borrower", "saver", "service")]
    assert not {"grant", "revoke", "join", "leave"} & {entry["event"] for entry in entries[len(logged) :]}
    assert not pid_of(host, "guest", "borrower")


def test_from_1_1_0_refused_then_killed_midway_then_finished(former):
    host, tree = former("1.1.0")
    declared = DECLARED["1.1.0"]
    saved, granted, saver = data(host), grant_rows(host), pid_of(host, "alpha", "saver")
    assert ("/tmp/tool 70 71 4755" in saved, "/v/weights 999 998" in saved, "deleted" in saved) == (True, True, False)

    def state():
        """The old release's timer and daemons go on meanwhile."""
        lines = (" ".join(line.split()) for line in everything(host))
        return {line for line in lines if not re.search("metrics|units listed|JOB|^UNIT|/docker[/ ]", line)}

    before, logged = state(), audit(host)
    refused = converge(host, declared, check=False)
    assert refused.says("borrower of bob in repo guest (10 s to stop)")
    assert refused.says("service of alice in repo alpha (10 s to stop, has a restart policy)")
    assert refused.says("own release still serves, for a revocation too")
    assert converge(host, declared, "--check", *CONSENT).says("stop container saver of alice in repo alpha (100 s")
    alone = [{f"gpugate.host.{name}": {}, "ignore_errors": True} for name in ("gpu_inventory", "gpu_info")]
    alone.append({"gpugate.host.cdi_grant": {"repos": []}, "ignore_errors": True})
    assert play({host: {}}, alone).stdout.count("msg: This host runs gpugate 1.x") == len(alone)
    assert (state() ^ before, pid_of(host, "alpha", "saver")) == (set(), saver)

    with ThreadPoolExecutor() as pool:
        run = pool.submit(converge, host, declared, *CONSENT, check=False)
        eventually(lambda: not host.run(f"test -e {WORKSPACE}/signals", check=False).code, "the signal", timeout=90)
        host.run(f"kill -9 {migrating_process(host)}")
        assert run.result().code
    assert host.docker("alpha", "ps", check=False).code
    assert converge(host, declared, check=False).says(
        "saver of alice in repo alpha (100 s to stop) Nothing was changed"
    )

    with ThreadPoolExecutor() as pool:
        run = pool.submit(converge, host, declared, *CONSENT)
        eventually(lambda: migrating_process(host), "the next run", timeout=90)
        host.run(f"sleep 1; touch {WORKSPACE}/go")
        run.result()

    await_holders(host, "service")
    await_waiting(host, "queued")
    assert_stopped_and_logged(host, logged)
    assert (data(host), grant_rows(host)) == (saved, granted)
    assert use(host, "guest", GPU0, "/dev/nvidia0") == "open"
    assert kernel_verdict(host, "alpha", "/dev/nvidia0") == "fenced"
    eventually(lambda: "release 1.x" in shell(host, "gpugate why saver").stdout, "the history to tell of the stop")
    assert "Problems:" not in listing(host)

    belated = play({host: {"gpugate_repos": [{"name": "alpha"}]}}, GRANTS, cwd=tree, check=False)
    assert belated.says("Upgrade the gpugate.host collection")
    shell(host, "docker stop service")
    await_holders(host, "queued")
    assert holders(host) == {"queued": [GPU1]}


def test_from_1_0_1_by_grants_yml_and_on_to_a_later_release_under_running_work(former, tmp_path):
    host, _tree = former("1.0.1")
    saved, granted, logged = data(host), grant_rows(host), audit(host)
    addresses = "grep -h loopback /etc/gpugate/repos/*/gate.json"
    numbered = host.run(addresses).stdout
    # In another order, so that only host.json can tell which number a repo has.
    declared = DECLARED["1.0.1"] | {"gpugate_repos": DECLARED["1.0.1"]["gpugate_repos"][::-1]}
    host.run(f"touch {WORKSPACE}/go")

    assert play({host: declared}, GRANTS, check=False).says("borrower in repo guest")
    fewer = declared | {"gpugate_repos": declared["gpugate_repos"][1:]}
    assert play({host: fewer}, GRANTS, *CONSENT, check=False).says("the repos that gpugate_repos lacks: fork.")
    play({host: declared}, GRANTS, *CONSENT)

    # Nobody has asked alpha's daemon anything yet.
    eventually(
        lambda: host.run("find /sys/fs/cgroup/gpugate.slice -path '*/jobs/*' -type d", check=False).stdout,
        "the service",
    )
    assert_stopped_and_logged(host, logged)
    assert (data(host), grant_rows(host), host.run(addresses).stdout) == (saved, granted, numbered)
    assert f"guest {GPU1} 0000:c1:00.0 no {END}T00:00:00Z active" in granted
    assert "Problems:" not in listing(host)
    assert shell(host, "stat -c %a weights").stdout == "664\n"
    assert use(host, "guest", GPU1, "/dev/nvidia1") == "open"
    assert kernel_verdict(host, "guest", "/dev/nvidia0") == "fenced"
    assert converge(host, declared).changed == 0

    # Every program holds errors.py, so an edit there makes each a new one.
    later = packaging.install(tmp_path, packaging.tarball(tmp_path)) / "plugins/module_utils"
    stamp, common = later / "_base/release.py", later / "_base/errors.py"
    stamp.write_text(re.sub(r'(?m)^RELEASE = ".*"', 'RELEASE = "2.99.0"', stamp.read_text()))
    common.write_text(f"{common.read_text()}# 2.99.0\n")
    in_background(host, "attached", "touch /tmp/keys; tail -f /tmp/keys | docker run -i --net none busybox cat")
    host.run("echo before >> /tmp/keys")
    await_output(host, "attached", "before")
    service, programs = pid_of(host, "alpha", "service"), main_pids(host, "gpugate-gate@alpha", "gpugate-warden")

    play({host: declared}, "gpugate.host.grants", cwd=tmp_path, env=packaging.environment(tmp_path))

    assert json.loads(host.read("/usr/local/lib/gpugate/release.json"))["release"] == "2.99.0"
    assert not set(programs) & set(main_pids(host, "gpugate-gate@alpha", "gpugate-warden"))
    host.run("echo after >> /tmp/keys")
    assert "exit" not in await_output(host, "attached", "after")
    assert pid_of(host, "alpha", "service") == service != 0
    assert converge(host, declared, check=False).says("This host runs gpugate 2.99.0")

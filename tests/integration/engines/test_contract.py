"""What `_system/engine` takes for granted about dockerd, tried on each engine and image store. One host serves all."""

import json

import pytest

from lab import next_engine
from lab.process import eventually
from support.repos import GPU0, SLEEPER, pid_of, set_up

# The repo that each case uses, with its engine and store.
CASES = {"e26": (26, "classic"), "e28": (28, "classic"), "e28c": (28, "containerd")}
PLAIN = "lab.test/plain=0"
ADAPTER = """
import json, sys, time
from pathlib import Path
sys.path.insert(0, "/usr/local/lib/gpugate/agent.pyz")
from gpugate._base import beneath
from gpugate._system import cgroups
from gpugate._system.engine import api, failures, files, layers, process, programs, specs, transfer
repo = sys.argv[1]
data, socket = Path(f"/srv/gpugate/{repo}/docker"), Path(f"/run/gpugate/engine/{repo}.sock")
"""


class Engine:
    def __init__(self, host, repo):
        self.host, self.repo, self.unit = host, repo, f"gpugate-engine@{repo}.service"

    def docker(self, arguments, **options):
        return self.host.docker(self.repo, arguments, **options).stdout.strip()

    def adapter(self, expression, first=""):
        program = f"{ADAPTER}{first}\nprint(json.dumps({expression}, default=vars))"
        return json.loads(self.host.run(f"python3 - {self.repo}", stdin=program).stdout)

    def publish(self, name, version):
        """The name resolves in this daemon alone, so it needs no grant."""
        device = {"name": "0", "containerEdits": {"env": ["SEEN=yes"]}}
        spec = {"cdiVersion": version, "kind": f"lab.test/{name}", "devices": [device]}
        self.adapter(f"specs.OwnSpecs.of(repo).publish({name!r}, {spec!r})")

    def pid(self):
        return int(self.host.run(f"systemctl show -P MainPID {self.unit}").stdout)


@pytest.fixture(scope="module")
def host(restore):
    return restore("contract")


@pytest.fixture(scope="module", params=CASES)
def engine(host, request):
    repo, (major, store) = request.param, CASES[request.param]
    if f"version {major}." not in host.run("dockerd --version").stdout:
        next_engine.bring_packages(host)
        host.run(next_engine.UPGRADE, timeout=300)
    declared = [{"name": repo, "ports": 8100, "read_only_paths": ["/opt/lab"]}]
    set_up(host, declared, allow_stop=True, image_store=store, build_proxy={"http": "http://proxy.test:3128"})
    host.load_busybox(repo)
    return Engine(host, repo)


def test_its_files_and_its_cgroups_tell_what_its_api_does(engine):
    engine.publish("plain", "0.6.0")
    options = "--restart on-failure:3 --stop-signal QUIT --stop-timeout 7 --ipc host -p 8100:80/udp"
    job = engine.docker(f"run -d --name job {options} -l gpugate.owner=alice --device {PLAIN} {SLEEPER}", direct=True)
    described = json.loads(engine.docker("inspect job"))[0]
    stored, scopes = engine.adapter(f"[files.read_container(data, {job!r}), list(cgroups.containers(repo))]")
    assert stored == stored | {
        "name": "job",
        "cdi_names": [PLAIN],
        "has_restart_policy": True,
        "stop_signal": 3,
        "stop_seconds": 7,
        "shares_ipc": True,
        "ports": [[8100, "udp"]],
        "owner": "alice",
        "is_running": True,
        "has_run": True,
        "pid": described["State"]["Pid"],
        "started_at": described["State"]["StartedAt"],
        "created": described["Created"],
    }
    assert scopes == [job]
    assert engine.adapter(f"list(process.device_numbers([{engine.pid()}], {job!r}))") == []
    assert "_ses." not in engine.host.run(f"nsenter -t {engine.pid()} --user cat /proc/keys").stdout

    engine.docker("stop -t 0 job; docker run --name bad busybox /missing", check=False)
    by_name = {each["name"]: each for each in engine.adapter("files.read_containers(data)")}
    assert (by_name["job"]["is_running"], by_name["job"]["is_to_restart"]) == (False, False)
    assert (by_name["bad"]["has_run"], "/missing" in by_name["bad"]["error"]) == (False, True)


def test_its_store_and_its_volumes_are_known_by_their_files(engine):
    store = CASES[engine.repo][1]
    assert engine.docker("info -f {{.Driver}}") == {"classic": "overlay2", "containerd": "overlayfs"}[store]
    engine.docker("ps -aq | xargs -r docker rm -f")
    assert engine.adapter("files.store_in_use(data)") == store
    engine.docker("create -v /opt/lab:/lab:ro --mount src=results,dst=/r,volume-subpath=run busybox")
    assert engine.adapter("files.read_containers(data)[0].written_volumes") == [["results", "run"]]
    assert len(engine.adapter("list(map(str, files.layer_folders(data)))")) >= 1
    found, volumes = engine.adapter("[files.store_in_use(data), list(files.bind_volumes(data, ''))]")
    assert (found, [volume[1:] for volume in volumes]) == (store, [["/opt/lab", True]])


def test_it_imports_an_image_by_its_id_and_a_volume_with_no_container_started(engine):
    first = "docker import -c 'CMD sh' /opt/lab/busybox.tar old:1; docker volume create old"
    owned = "cd /var/lib/docker/volumes/old/_data; touch file; chown 7:8 . file; chmod 750 ."
    engine.host.run(f"set -e; {first}; {owned}")
    command = f"gpugate import --repo {engine.repo} --image old:1 --volume old"
    assert "2 copied, 0 there" in engine.host.run(command).stdout
    assert "0 copied, 2 there" in engine.host.run(command).stdout
    assert engine.docker("run --rm --net none -v old:/v old:1 stat -c %u:%g:%a /v /v/file") == "7:8:750\n7:8:644"
    assert engine.docker("images -qf dangling=true; docker images -q 'gpugate-*'") == ""

    image = engine.docker("inspect -f {{.Id}} old:1")
    saving = f"archive = list(transfer.saved_image(socket, {image!r})); transfer.delete(socket, '/images/old:1')"
    assert engine.adapter("transfer.load_image(socket, archive)", saving) == image
    assert engine.docker(f"inspect -f {{{{.RepoTags}}}} {image}; docker rmi {image} > /dev/null") == "[]"


def test_its_finished_layers_are_found_by_their_chain_ids_and_no_containers_is(engine):
    engine.docker("run --name writer --net none busybox touch /written")
    found = dict(engine.adapter("found", "with beneath.open_folder(data) as top: found = layers.stored_layers(top)"))
    bottom = engine.docker("inspect -f '{{index .RootFS.Layers 0}}' busybox").removeprefix("sha256:")
    engine.host.run(f"cd /srv/gpugate/{engine.repo}/docker; ls {found[f'layer {bottom}']}/bin/busybox")
    everything_found = engine.host.run(f"cd /srv/gpugate/{engine.repo}/docker; find {' '.join(found.values())}").stdout
    assert "/written" not in everything_found
    assert any(key.startswith("blob") for key in found) or CASES[engine.repo][1] == "classic"
    engine.docker("rm writer")


def test_it_lists_past_events_with_labels_and_then_ends(engine):
    engine.docker("run --name brief --net none busybox sh -c 'exit 3'", check=False)
    events = engine.adapter("api.recent_events(socket, {'container': ['brief'], 'event': ['start', 'die']}, 10)")
    facts = events[-1]["Actor"]["Attributes"]
    assert ([each["Action"] for each in events], facts["exitCode"], facts["gpugate.owner"]) == (
        ["start", "die"],
        "3",
        "root",
    )


def test_it_watches_its_specs_and_reads_the_formats_that_its_version_says(engine):
    query = f"[programs.ask_engine_version(), process.watches({engine.pid()}, Path(specs.OWN_SPECS))]"
    version, watches = engine.adapter(query)
    assert (engine.docker("version -f {{.Server.Version}}").startswith(".".join(map(str, version))), watches) == (
        True,
        True,
    )
    newest = engine.adapter(f"programs.newest_spec_version({tuple(version)})")
    following = {26: "0.8.0", 28: "1.1.0"}[version[0]]
    for name, spelt in (("later", following), ("newest", ".".join(map(str, newest)))):
        engine.publish(name, spelt)

    def sees(name):
        return engine.docker(f"run --rm --net none --device lab.test/{name}=0 busybox env", direct=True, check=False)

    assert ("SEEN=yes" in sees("newest"), sees("later")) == (True, "")
    assert "inotify" not in engine.host.run("gpugate list").stdout


def test_its_words_tell_a_name_that_is_closed_from_a_fault_of_the_container(engine):
    verdicts = []
    for faulty in (f"--device {GPU0} busybox true", "busybox /missing", "--user nosuch busybox true"):
        words = engine.host.docker(engine.repo, f"run --rm --net none {faulty}", direct=True, check=False).stderr
        verdicts.append(
            engine.adapter(f"[failures.blames_the_card({words!r}), failures.blames_the_container({words!r})]")
        )
    assert verdicts == [[True, False], [False, True], [False, True]]


def test_it_finds_runc_on_its_path(engine):
    engine.docker("build -q -t built - <<< $'FROM busybox\\nRUN echo $http_proxy > /proxy'", direct=True)
    assert engine.docker("run --rm --net none built sh -c 'cat /proxy; echo $http_proxy'") == "http://proxy.test:3128"


def test_with_no_daemon_a_job_that_prints_ends_once_its_pipes_are_emptied(engine):
    script = 'trap "head -c 3000000 /dev/zero; exit" USR1; echo ready; sleep 999 & wait'
    job = engine.docker(f"run -d --name loud --net none busybox sh -c '{script}'")
    eventually(lambda: engine.docker("logs loud"), "the job")
    pid = pid_of(engine.host, engine.repo, "loud")
    engine.host.run(f"systemctl stop gpugate-engine@{engine.repo}.socket {engine.unit}; kill -USR1 {pid}")
    emptying = f"""
time.sleep(0.5)
was_stuck = {job!r} in cgroups.containers(repo)
with process.emptying_outputs(cgroups.processes(cgroups.engine_cgroup(repo)), {job!r}, lambda *_: None) as empty:
    for _round in range(2000):
        if {job!r} in cgroups.containers(repo):
            empty()
            time.sleep(0.01)
"""
    try:
        assert engine.adapter(f"[was_stuck, {job!r} in cgroups.containers(repo)]", emptying) == [True, False]
    finally:
        engine.host.run(f"systemctl start gpugate-engine@{engine.repo}.socket")

"""Whatever gpugate set up and somebody broke is mended or named, and the job that runs meanwhile goes on."""

from itertools import pairwise

import pytest

from lab.playbook import converge, play
from lab.process import eventually
from support.repos import GPU0, SLEEPER, audit, main_pids, pid_of, set_up, use

TEAM = {"name": "team", "users": ["alice"], "ports": 8100, "grants": [GPU0]}
# One is in a tree that the daemon's view hides, and the other is not.
FOLDERS = ["/srv/sets", "/data/sets"]
REPOS = [{"name": "idle", "users": ["carol"]}, {**TEAM, "read_only_paths": FOLDERS}]
WORKSPACE = "/srv/gpugate/team/workspace"


def mount(folder, words):
    return f"mkdir -p {folder} && mount -t tmpfs tmpfs {folder} && echo {words} > {folder}/file"


@pytest.fixture(scope="module")
def converged(restore):
    host = restore("repair")
    for folder in FOLDERS:
        host.run(mount(f"{folder}/a/early", "early"))
    converge(host, {"gpugate_repos": REPOS})
    host.load_busybox("team")
    binds = " ".join(f"-v {folder}:{folder}" for folder in (*FOLDERS, WORKSPACE))
    host.docker("team", f"run -d --init --name job -p 8100:80 {binds} busybox httpd -f -h /etc")
    return host


@pytest.fixture
def host(converged):
    job = pid_of(converged, "team", "job")
    yield converged
    assert pid_of(converged, "team", "job") == job != 0


def is_usable(host):
    port = host.run("curl -sm 1 127.0.0.1:8100/passwd", check=False).stdout
    work = f"run --rm -v {WORKSPACE}/new:/w busybox sh -c 'touch /w/x && timeout 2 wget -qO- outside.test'"
    return port and host.docker("team", work, user="alice", check=False).stdout == "hello from outside\n"


def read(host, source, file):
    return host.docker("team", f"run --rm --net none -v {source}:/d busybox cat /d/{file}", check=False).stdout


@pytest.mark.parametrize("folder", FOLDERS)
def test_new_containers_see_the_mounts_of_today_while_an_old_one_holds_the_folder(host, folder):
    assert read(host, folder, "a/early/file") == read(host, f"{folder}/a", "early/file") == "early\n"

    host.run(f"{mount(f'{folder}/a/late', 'late')}; umount {folder}/a/early; {mount(f'{folder}/a/early', 'again')}")
    eventually(lambda: read(host, f"{folder}/a", "late/file") == "late\n", "the late mount", 15)
    assert read(host, folder, "a/late/file") + read(host, folder, "a/early/file") == "late\nagain\n"
    assert host.docker("team", f"exec job touch {folder}/a/late/x", check=False).stderr.count("Read-only") == 1
    writes = f"run --rm --net none -v {folder}:/d -v {folder}/a:/e busybox touch /d/a/late/x /e/late/x"
    assert host.docker("team", writes, check=False).stderr.count("Read-only file system") == 2

    host.run(f"umount {folder}/a/*; mv {folder} {folder}.old; mkdir {folder}; echo replaced > {folder}/file")
    eventually(lambda: read(host, folder, "file") == "replaced\n", "the replaced folder", 15)
    host.run(mount(folder, "remounted"))
    eventually(lambda: read(host, folder, "file") == "remounted\n", "the remounted folder", 15)
    assert host.docker("team", f"exec job cat {folder}/a/early/file").stdout == "early\n"


def test_a_container_that_starts_again_never_reads_a_dataset_that_was_replaced(host):
    folder = FOLDERS[1]
    host.run(mount(folder, "first"))
    eventually(lambda: read(host, folder, "file") == "first\n", "the first dataset", 15)
    host.docker("team", f"run -d --name holder --net none -v {folder}:/d {SLEEPER}")
    host.docker("team", f"run --name reader --net none -v {folder}:/d busybox cat /d/file")

    host.run(mount(folder, "second"))
    eventually(lambda: read(host, folder, "file") == "second\n", "the second dataset", 15)

    assert "the folder has been replaced" in host.docker("team", "start -a reader", check=False).stderr
    host.docker("team", "rm -f holder")
    assert eventually(lambda: host.docker("team", "start -a reader", check=False).stdout, "a start", 15) == "second\n"
    host.docker("team", "rm reader")


@pytest.mark.parametrize(
    "damage",
    [
        "rm -rf /run/gpugate",
        "ip link delete gpugate1; nft flush chain ip gpugate translate; chmod 600 /run/gpugate/{team.sock,}",
        # As NetworkManager writes it.
        "cp /etc/resolv.conf /etc/resolv.new; mv /etc/resolv.new /etc/resolv.conf; ip link set gpugate1 down",
    ],
)
def test_the_warden_mends(host, damage):
    host.run(damage)
    eventually(lambda: is_usable(host), "the repo to work again", 40)
    ours = "nsenter -m -t $(systemctl show -P MainPID gpugate-view@team) stat -c %i /etc/resolv.conf"
    eventually(lambda: host.run(ours).stdout == host.run("stat -c %i /etc/gpugate/repos/team/resolv.conf").stdout)


def test_a_running_gate_sees_folders_that_were_restored_from_a_copy(host):
    gate = main_pids(host, "gpugate-gate@team")
    for folder in ("/var/lib/gpugate", "/etc/gpugate"):
        host.run(f"cp -a {folder} /tmp/copy; rm -r {folder}; sleep 1.5; cp -a /tmp/copy {folder}; rm -r /tmp/copy")
    eventually(lambda: use(host, "team", GPU0, "/dev/nvidia0") == "open", "the restored grants", 20)
    assert main_pids(host, "gpugate-gate@team") == gate


def test_a_run_mends_what_the_warden_only_names_and_goes_on_without_a_deleted_account(host):
    host.run("rm /etc/gpugate/host.json; systemctl restart gpugate-warden; userdel carol; groupdel gpugate-team")
    host.run("rm /etc/systemd/system/multi-user.target.wants/gpugate.target")
    assert "it has no /etc/gpugate/host.json. Run site.yml" in host.run("gpugate list").stdout
    assert host.run("sleep 1; curl -sm 1 127.0.0.1:8100/passwd").stdout

    assert set_up(host, REPOS[::-1]).says("does not find the account 'carol' at present")

    assert is_usable(host)
    assert "Problems" not in host.run("gpugate list", user="alice").stdout
    assert set_up(host, REPOS).changed == 0


def test_a_daemon_that_cannot_start_and_a_closed_data_root_are_named_and_fail_no_run(host):
    damage = "/srv/gpugate/idle/docker/containers"
    host.run(f"touch {damage}; systemctl start --no-block gpugate-engine@idle; chmod 700 /srv")
    try:
        eventually(lambda: "gpugate-engine@idle.service fails" in host.run("gpugate list").stdout, "the problem")
        listed = host.run("gpugate list", user="alice").stdout
        assert ("Only root can enter /srv," in listed, "is missing" in listed) == (True, False)
        run = set_up(host, [REPOS[0], {**REPOS[1], "users": ["alice", "bob"]}])
        assert run.says("gpugate-engine@idle.service fails to start")
        assert run.says("Run `chmod o+x /srv`")
        assert host.docker("team", "ps -q", user="bob").stdout
    finally:
        host.run(f"rm {damage}; chmod 755 /srv")
    assert host.docker("idle", "ps -q").stdout == ""


def test_namespaces_that_cannot_be_made_are_named_and_come_once_the_cause_is_gone(host):
    def tries():
        log = host.run("journalctl -u gpugate-view@idle -o short-unix --grep '^Starting '").stdout
        return sorted(float(line.split()[0]) for line in log.splitlines())

    data = "/srv/gpugate/idle/docker"
    host.run(f"mv {data} {data}.away; touch {data}")
    try:
        # Not a stop, which any request that waits on the daemon's socket would undo.
        host.run("systemctl restart --no-block gpugate-view@idle")
        eventually(lambda: "gpugate-view@idle.service fails" in host.run("gpugate list").stdout, "the problem")
        eventually(lambda: f"{data} is no folder" in host.run("journalctl -u gpugate-view@idle").stdout, "the cause")
        host.run("systemd-run timeout 8 docker -H unix:///run/gpugate/idle.sock ps")
        before = len(tries())
        eventually(lambda: len(tries()) >= before + 3, "more tries while a request waits")
        assert min(later - earlier for earlier, later in pairwise(tries()[before:])) >= 2
    finally:
        host.run(f"rm {data}; mv {data}.away {data}")
    assert host.docker("idle", "ps -q").stdout == ""


def test_containers_keep_their_binds_when_the_data_root_moves(converged):
    host = converged
    host.run(f"mkdir -p {WORKSPACE}/sub; echo kept > {WORKSPACE}/sub/file")
    host.docker("team", f"create --name reader -v {WORKSPACE}/sub:/w busybox cat /w/file")
    host.docker("team", f"run -d --name other {SLEEPER}")

    play({host: {}}, "playbooks/uninstall.yml")
    host.run("mv /srv/gpugate /srv/moved")
    set_up(host, [TEAM], data_root="/srv/moved")

    assert host.docker("team", "start -a reader", user="alice").stdout == "kept\n"
    assert "/srv/moved/team/workspace/sub" in host.docker("team", "inspect -f '{{.Mounts}}' reader").stdout
    stops = {(entry["container"], entry["reason"]) for entry in audit(host) if entry["event"] == "stop"}
    assert stops == {("job", "gpugate was uninstalled"), ("other", "gpugate was uninstalled")}

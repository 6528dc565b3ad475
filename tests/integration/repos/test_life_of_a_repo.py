import pytest

from lab.playbook import converge
from lab.process import eventually
from support.repos import GPU0, SLEEPER, everything, exclusive, main_pids, pid_of, set_up, stored, use

PARENT = {"name": "team", "users": ["alice"], "grants": [exclusive(GPU0)]}
WORKSPACE = "/srv/gpugate/team/workspace"


@pytest.fixture(scope="module")
def host(restore):
    host = restore("life")
    converge(host, {"gpugate_repos": [PARENT]})
    host.load_busybox("team")
    # The daemon answers before its unit has finished starting.
    host.run("systemctl start gpugate-engine@team")
    return host


@pytest.mark.parametrize(
    ("repo", "cause"),
    [
        ({"name": "new", "grant": []}, "gpugate_repos[1] (new): unknown key 'grant'. Did you mean grants?"),
        ({"name": "new", "users": ["alcie"]}, "gpugate_repos[1] (new).users: unknown user 'alcie'"),
        ({"name": "new", "fork_of": "taem"}, "gpugate_repos[1] (new).fork_of: there is no repo taem"),
        ({"name": "www"}, "/srv/gpugate/www holds something that gpugate did not create"),
        ({"name": "new", "read_only_paths": ["/opt/alias"]}, "/srv/gpugate/team overlaps /srv/gpugate"),
    ],
)
def test_a_bad_declaration_changes_nothing(host, repo, cause):
    host.run("mkdir -p /srv/gpugate/www/html; ln -sfn /srv/gpugate/team /opt/alias")
    before = everything(host)
    assert converge(host, {"gpugate_repos": [PARENT, repo]}, check=False).says(cause)
    assert everything(host) == before


def test_an_old_engine_is_refused_with_the_reason(host):
    host.write("/usr/local/sbin/dockerd", "#!/bin/sh\necho Docker version 26.0.2, build 7cef0d9\n", "755")
    run = converge(host, {"gpugate_repos": [PARENT]}, check=False)
    host.run("rm /usr/local/sbin/dockerd")
    assert run.says("has Docker Engine 26.0.2, and gpugate needs 26.1 or newer: older engines read neither")
    assert run.changed == 0


def test_the_daemon_has_runc_alone_and_reads_only_etc_cdi_and_its_claims(host):
    template = "'{{.CDISpecDirs}} {{.DefaultRuntime}} {{range $name, $_ := .Runtimes}}{{$name}} {{end}}'"
    assert host.docker("team", f"info -f {template}").stdout.split() == [
        "[/etc/cdi",
        "/run/gpugate/specs]",
        "runc",
        "io.containerd.runc.v2",
        "runc",
    ]


def test_what_a_container_leaves_in_the_workspace_gives_a_member_no_privilege(host):
    # No container can make a node, but one of release 1.x could.
    host.run(f"cp /usr/bin/id {WORKSPACE}/id; mknod -m 666 {WORKSPACE}/null c 1 3")
    host.docker("team", f"run --rm -v {WORKSPACE}:/w busybox chmod 4755 /w/id")

    def attempt():
        return host.run(f"cd {WORKSPACE}; ./id -un; cat null", user="alice", check=False).output

    assert attempt() == "alice\ncat: null: Permission denied\n"
    host.reboot()
    assert attempt() == "alice\ncat: null: Permission denied\n"
    assert converge(host, {"gpugate_repos": [PARENT]}).changed == 0


def test_limits_members_and_paths_change_under_a_running_job(host):
    host.docker("team", f"run -d --name job {SLEEPER}")
    pids = [pid_of(host, "team", "job"), *main_pids(host, "gpugate-engine@team")]
    host.write("/home/carol/data sets/a.txt", "shared\n")

    changes = {"users": ["bob"], "limits": {"memory": "2G", "cpus": 1.5}, "read_only_paths": "/home/carol/data sets"}
    set_up(host, [PARENT | changes])

    limits = host.run("systemctl show -P MemoryMax,CPUQuotaPerSecUSec gpugate-team.slice").stdout
    assert sorted(limits.split()) == ["1.500000s", str(2 * 2**30)]
    assert (
        host.docker("team", "run --rm -v '/home/carol/data sets:/d:ro' busybox cat /d/a.txt", user="bob").stdout
        == "shared\n"
    )
    assert host.docker("team", "ps", user="alice", check=False).code
    assert [pid_of(host, "team", "job"), *main_pids(host, "gpugate-engine@team")] == pids

    set_up(host, [PARENT])
    assert host.run("systemctl show -P MemoryMax gpugate-team.slice").stdout == "infinity\n"
    host.docker("team", "rm -f job")


@pytest.mark.parametrize("daemon", ["nvidia-persistenced", "nvidia-fabricmanager"])
def test_nvidias_sockets_reach_the_daemon_whenever_they_appear(host, daemon):
    socket = f"/run/{daemon}/socket"
    pids = main_pids(host, "gpugate-engine@team")

    def inode_inside():
        mount = f"--mount type=bind,src={socket},dst=/s"
        return host.docker("team", f"run --rm {mount} busybox stat -c %i /s", direct=True, check=False).stdout

    for verb in ("start", "restart", "restart"):
        host.run(f"systemctl {verb} {daemon}")
        eventually(lambda: inode_inside() == host.run(f"stat -c %i {socket}").stdout, f"the socket after a {verb}")
    host.run(f"systemctl stop {daemon}")
    assert main_pids(host, "gpugate-engine@team") == pids


def test_a_fork_and_a_copy_get_the_files_once_and_no_grants(host):
    host.run(f"cd {WORKSPACE}; umask 002; echo first > model; ln -s /etc/shadow link", user="alice")
    host.run("mkdir /srv/gpugate/copy; cp -a /srv/gpugate/team/{workspace,gpugate.json} /srv/gpugate/copy")
    repos = [{"name": "fork", "fork_of": "team", "users": ["bob"]}, PARENT, {"name": "copy"}]

    converge(host, {"gpugate_repos": repos})
    host.run("echo bob >> /srv/gpugate/fork/workspace/model", user="bob")
    host.run(f"echo second > {WORKSPACE}/model")

    assert set_up(host, repos).changed == 0
    assert host.read("/srv/gpugate/fork/workspace/model") == "first\nbob\n"
    assert host.run("readlink /srv/gpugate/fork/workspace/link").stdout == "/etc/shadow\n"
    assert main_pids(host, "gpugate-engine@fork", "gpugate-gate@fork", "gpugate-view@fork") == ["0", "0", "0"]
    for repo in ("fork", "copy"):
        host.load_busybox(repo)
        assert f"repo {repo} has no grant for {GPU0}" in use(host, repo, GPU0, "/dev/nvidia0")


def test_removal_stops_the_repo_and_frees_its_card_and_only_a_purge_deletes_data(host):
    host.run(f"echo results > {WORKSPACE}/kept")
    host.docker("team", f"run -d --name job --restart always --device {GPU0} {SLEEPER}")
    saves = "sh -c 'trap \"sleep 11; echo saved > /w/checkpoint; exit\" USR1; sleep 9999 & wait'"
    host.docker("team", f"run -d --name slow --stop-signal USR1 --stop-timeout 60 -v {WORKSPACE}:/w busybox {saves}")
    pid = pid_of(host, "team", "job")
    heir = [{"name": "heir", "grants": [exclusive(GPU0)]}]

    refused = converge(host, {"gpugate_repos": heir}, check=False)
    assert refused.says("slow of root in repo team (60 s to stop)")
    assert (refused.changed, pid_of(host, "team", "job")) == (0, pid)

    converge(host, {"gpugate_repos": heir}, "-e", "gpugate_allow_stop=true")

    assert host.read(f"{WORKSPACE}/checkpoint") == "saved\n"
    assert host.run(f"test -e /proc/{pid} || pgrep -f 'gpugate.*tea[m]|containerd-shi[m]'", check=False).code
    assert host.run("find /run/gpugate /etc/gpugate /etc/systemd -name '*team*'").stdout == ""
    assert set(stored(host)) == {("heir", GPU0)}
    assert host.read(f"{WORKSPACE}/kept") == "results\n"
    assert host.run(f"ls {WORKSPACE}", user="alice", check=False).code

    set_up(host, [*heir, PARENT])
    assert "busybox" in host.docker("team", "images", user="alice").stdout
    assert pid_of(host, "team", "job") == 0

    host.run("mkdir -p /srv/gpugate/www/html")
    assert set_up(host, heir, purge_repos=["team", "www"], allow_stop=True).says("/srv/gpugate/www was not purged")
    assert host.run("ls -d /srv/gpugate/team /srv/gpugate/www/html", check=False).stdout == "/srv/gpugate/www/html\n"
    assert set_up(host, heir, purge_repos=["team"]).changed == 0

"""A team's first day: its folders, its members' homes, and people who come and go. The tests follow one another."""

import re
import shlex

import pytest

from lab import engine
from lab.process import eventually, execute
from support.repos import SLEEPER, audit, pid_of, seal, set_up

WORKSPACE = "/srv/gpugate/team/workspace"
RUN = "docker run --rm --network none"
PLAIN = {"name": "team", "users": ["alice"], "groups": ["ml"]}
TEAM = {**PLAIN, "writable_paths": ["~", "/scratch"]}
READERS = {"name": "readers", "users": ["alice"], "read_only_paths": ["~"]}
PRIVATE_REGISTRY = """
cd /tmp
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem -subj /CN=lab \\
    -addext subjectAltName=IP:198.51.100.1
cat > registry.yml << END
version: 0.1
storage: {inmemory: {}}
http: {addr: ":5443", tls: {certificate: /tmp/ca.pem, key: /tmp/key.pem}}
END
systemd-run docker-registry serve /tmp/registry.yml
"""


def shell(host, user, script, *, repo="team", check=True):
    return host.run(f"set -e; export DOCKER_HOST=unix:///run/gpugate/{repo}.sock; cd\n{script}", user=user, check=check)


@pytest.fixture(scope="module")
def host(boot):
    host = boot("first-day")
    host.run("groupadd ml; gpasswd -a bob ml; mkdir -m 1777 /mnt/disk; ln -s mnt/disk /scratch")
    set_up(host, [PLAIN])
    host.load_busybox("team")
    return host


def test_the_workspaces_files_are_the_whole_teams(host):
    script = f"cd {WORKSPACE}; umask 022; mkdir notes; {RUN} -v $PWD:/w busybox sh -c 'mkdir /w/out; echo 1 > /w/out/a'"
    shell(host, "alice", f"{script}; {RUN} --user $(id -u) -v $PWD:/w busybox touch /w/mine /w/notes/mine")
    shell(host, "bob", f"cd {WORKSPACE}; echo 2 >> out/a; rm -r out; echo 3 > notes/bob; rm notes/mine")


def test_gpugate_env_points_at_the_repo_and_its_command_takes_private_files_back(host):
    script = f'unset DOCKER_HOST; eval "$(gpugate env)"; cd {WORKSPACE}; mkdir keys; cd keys\n'
    script += f"{RUN} -v $PWD:/w busybox sh -c 'echo secret > /w/key; chmod 600 /w/key'; cat key || echo closed\n"
    script += "gpugate env | sed -n 's/^# *docker/docker/p' | sh; cat key"
    assert shell(host, "bob", script).stdout == "closed\nsecret\n"


def test_names_and_links_that_sdks_use_work_as_on_a_direct_socket(host):
    script = f"""
        for name in 'my net' 'r\N{LATIN SMALL LETTER E WITH ACUTE}seau/1'; do
            docker network create "$name"; docker network inspect "$name"; docker network rm "$name"
        done
        docker network create --internal -o com.docker.network.bridge.gateway_mode_ipv4=isolated apart
        docker run -d --name db {SLEEPER}; docker run -d --name web --link db {SLEEPER}
        docker rm --link /web/db; docker rm -f web db
    """
    assert shell(host, "alice", script).stdout.endswith("web/db\nweb\ndb\n")


def test_a_folder_where_a_set_uid_file_would_work_is_refused_with_a_cure_that_works(host):
    refusal = set_up(host, [TEAM], check=False)
    assert refusal.code
    assert not refusal.says("/home is not mounted")
    assert refusal.says("Add the line `/mnt/disk /mnt/disk none rbind,nosuid,nodev 0 0` to /etc/fstab")

    host.run("systemd-run --unit early --uid alice --working-directory /mnt/disk sleep 999")
    seal(host, "/mnt/disk")
    refusal = set_up(host, [TEAM], check=False)
    host.run("systemctl stop early")
    set_up(host, [TEAM, READERS])
    assert refusal.says("entered /mnt/disk before it was mounted nosuid,nodev"), refusal.output
    assert set_up(host, [TEAM, READERS]).changed == 0


def test_a_member_binds_their_home_and_a_shared_folder_and_what_is_missing_is_made(host):
    binds = "-v $PWD:/work -v ~/.cache/huggingface:/hf -v /scratch/runs:/runs -v ~/big:/big"
    script = f"ln -s /scratch/big big; {RUN} {binds} busybox touch /work/a /hf/b /runs/c /big/d\n"
    script += (
        "ls a .cache/huggingface/b /scratch/runs/c /scratch/big/d > /dev/null; stat -c '%U %G %a' .cache /scratch/runs"
    )
    assert shell(host, "alice", script).stdout == "alice alice 755\nalice gpugate-team 2775\n"


def test_a_read_only_home_stays_so(host):
    host.load_busybox("readers")
    result = shell(host, "alice", f"{RUN} -v ~:/h busybox sh -c 'ls /h/a; touch /h/x'", repo="readers", check=False)
    assert (result.stdout, "Read-only file system" in result.stderr) == ("/h/a\n", True)


@pytest.mark.parametrize("folder", ["/home/alice", "/scratch/runs", WORKSPACE])
def test_what_a_container_leaves_gives_a_shell_nothing(host, folder):
    """It tries root, a team-mate and the group `docker`. The container stays, and the warden has yet to look."""
    owners = ("0:0", "$(id -u bob):$(id -g bob)", "33:$(getent group docker | cut -d: -f3)")
    leave = "; ".join(f"cp id set{n}; chown {each} set{n}; chmod 6755 set{n}" for n, each in enumerate(owners))
    shell(
        host, "alice", f"cp /usr/bin/id {folder}; docker run -d --name leaver --net none -w /d -v {folder}:/d {SLEEPER}"
    )
    shell(host, "alice", f'docker exec leaver sh -ec "{leave}"')
    taken = shell(host, "alice", f"for each in {folder}/set?; do $each -u; $each -g; done; docker rm -f leaver >&2")
    ids = set(map(int, taken.stdout.split())) - {int(host.run("id -u alice").stdout)}
    assert (len(taken.stdout.split()), [each for each in ids if each < 2**31]) == (6, [])


def test_what_root_writes_in_a_home_is_the_members_and_a_service_keeps_its_own(host):
    write = "mkdir /h/out /h/db; echo 1 > /h/out/a; chown 999:999 /h/db"
    shell(
        host,
        "alice",
        f"{RUN} -v ~/mixed:/h busybox sh -ec '{write}'; {RUN} -u $(id -u) -v ~/mixed:/h busybox touch /h/u",
    )
    eventually(
        lambda: shell(host, "alice", "echo 2 >> mixed/out/a && rm -r mixed/out", check=False).code == 0, "her files"
    )
    assert shell(host, "alice", f"{RUN} -v ~/mixed:/h busybox stat -c %u /h/db /h/u").stdout.split() == ["999", "1000"]


def test_no_device_node_works_however_it_comes(host):
    """No driver has this number."""
    host.run(
        "cd /tmp; mknod -m 666 node b 4000 0; tar cf node.tar node; rm node; cp /opt/lab/busybox.tar with-node.tar"
    )
    host.run("cd /tmp; tar Af with-node.tar node.tar")
    shell(host, "alice", "docker import /tmp/with-node.tar with-node; docker create --name copied -v ~:/h busybox")
    shell(host, "alice", "docker cp - copied:/h < /tmp/node.tar; docker rm copied", check=False)
    found = shell(host, "alice", f"{RUN} with-node sh -c 'mknod /own b 4000 0; find / -xdev -type b'; find ~ -type b")
    assert (found.stdout, "Operation not permitted" in found.stderr) == ("", True)


@pytest.mark.parametrize("user", ["carol", "alice"])
def test_an_account_with_a_containers_uid_can_neither_look_into_it_nor_signal_it(host, user):
    shell(host, "alice", f"docker run -d --name {user} --net none -u $(id -u {user}):$(id -g {user}) {SLEEPER}")
    pid = pid_of(host, "team", user)
    attempts = [f"ls /proc/{pid}/root/", f"cat /proc/{pid}/environ", f"kill -0 {pid}"]
    assert [each for each in attempts if not host.run(each, user=user, check=False).code] == []
    host.docker("team", f"rm -f {user}")


def test_nobody_is_root_and_any_uid_runs_and_a_dataset_of_roots_is_read(host):
    host.run("install -d -m 700 /mnt/private /mnt/private/set; install -m 600 /etc/hostname /mnt/private/set/file")
    set_up(host, [TEAM, READERS | {"read_only_paths": ["~", "/mnt/private/set"]}])
    assert (
        shell(host, "alice", f"{RUN} -v /mnt/private/set:/d busybox cat /d/file", repo="readers").stdout
        == "first-day\n"
    )
    assert shell(host, "alice", f"{RUN} --user 1234567890 busybox id -u").stdout == "1234567890\n"
    script = f"docker create --name ro -v {WORKSPACE}:/w:ro -v kept:/k:ro busybox; docker cp ro:/w/notes/bob - | tar xO"
    assert shell(host, "alice", script).stdout.endswith("3\n")
    daemons = host.run("cat /sys/fs/cgroup/gpugate.slice/*/gpugate-engine@*/cgroup.procs | xargs ps -o uid= -p").stdout
    assert min(map(int, daemons.split())) >= 2_100_000_000


def test_no_request_reaches_another_members_home(host):
    shell(host, "alice", f"echo diary > diary; docker run -d --name hers --network none -v ~:/h {SLEEPER}")
    shell(host, "alice", f"docker run -d --name beside --network none --pid container:hers {SLEEPER}")
    shell(
        host, "bob", "ln -s /home/alice link; mkdir swapped; docker create --name later -v ~/swapped:/d busybox ls /d"
    )
    shell(host, "bob", "rmdir swapped; ln -s /home/alice swapped")
    for attempt in (
        *(f"{RUN} -v {source}:/d busybox ls /d" for source in ("/home/alice", "~/link", "~/../alice", "/home")),
        *(f"{RUN} {option} busybox ls /h" for option in ("--volumes-from hers:ro", "--pid container:hers")),
        *("docker exec hers ls /h", "docker exec beside true", "docker attach hers", "docker cp hers:/h/diary -"),
        *("docker restart hers", "docker start -a later"),
    ):
        result = shell(host, "bob", attempt, check=False)
        assert result.code, attempt
        assert re.search("gpugate: |received 403|escapes the base|cannot access path", result.stderr), result.stderr
    script = f"docker exec hers cat /h/diary; {RUN} --volumes-from hers busybox cat /h/diary"
    assert shell(host, "alice", script).stdout == "diary\n" * 2
    shell(host, "bob", "docker logs hers; docker rm -f beside hers later")


def test_a_folder_closes_while_its_mount_lacks_the_options(host):
    def start():
        return shell(host, "alice", "docker start -a writer", check=False)

    shell(host, "alice", "docker create --name writer --network none -v /scratch:/s busybox touch /s/x")
    host.run("mount -o remount,bind,suid /mnt/disk")
    eventually(lambda: "is not mounted nosuid,nodev" in start().stderr, "the folder to close")
    assert host.docker("team", "start -a writer", direct=True, check=False).code
    host.run("mount -o remount,bind,nosuid,nodev /mnt/disk")
    eventually(lambda: start().code == 0, "the folder to open")


def test_the_daemons_take_a_ca_defaults_and_a_proxy_for_builds_and_logins_take_the_socket(host):
    host.run(PRIVATE_REGISTRY)
    host.run("systemctl start ssh; for user in alice bob; do install -D -o $user -t /home/$user/.ssh ~/.ssh/*; done")
    variables = {
        "registry_ca": host.read("/tmp/ca.pem"),
        "registry_mirrors": ["https://198.51.100.1:5443", "http://198.51.100.1:5000"],
        "host_ports": [5443],
        "default_shm_size": "1G",
        "default_ulimits": {"nofile": {"soft": 500, "hard": 600}},
        "build_proxy": {"https": "http://proxy.test:3128", "no_proxy": ["a", "b"]},
        "default_socket": True,
    }
    run = set_up(host, [TEAM, READERS], **variables)
    assert (run.says("Add 5000 to gpugate_host_ports"), run.says("Add 5443")) == (True, False)
    assert set_up(host, [TEAM, READERS], **variables).changed == 0

    shell(host, "alice", "image=198.51.100.1:5443/library/mirrored; docker tag busybox $image; docker push $image")
    script = f"{RUN} mirrored sh -c 'df -m /dev/shm | grep -o 1024 | head -1; ulimit -n; echo $https_proxy'"
    assert shell(host, "alice", script).stdout == "1024\n500\n\n"
    for buildkit in (0, 1):
        script = "printf 'FROM busybox\\nRUN echo $https_proxy $HTTPS_PROXY $no_proxy > /seen' | "
        script += f"DOCKER_BUILDKIT={buildkit} docker build -q --build-arg no_proxy=own -t built - > /dev/null\n"
        script += f"{RUN} built cat /seen; docker history --no-trunc built | grep -c proxy.test || true"
        assert shell(host, "alice", script).stdout == "http://proxy.test:3128 http://proxy.test:3128 own\n0\n"

    def over_ssh(user, command):
        proxy = shlex.join([*engine.client(), "exec", "-i", host.container, "socat", "-", "TCP:127.0.0.1:22"])
        options = [f"ProxyCommand={proxy}", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"]
        key = host.connection()["ansible_ssh_private_key_file"]
        return execute(["ssh", "-i", key, *(f"-o{each}" for each in options), f"{user}@lab", command]).stdout

    assert over_ssh("bob", "docker images -q built")
    assert host.run("su - bob -c 'docker images -q built'").stdout
    for user in ("alice", "root"):
        assert over_ssh(user, "echo $DOCKER_HOST") == host.run(f"su - {user} -c 'echo $DOCKER_HOST'").stdout == "\n"


def test_who_joins_or_leaves_a_group_gains_or_loses_the_repo_and_their_containers_go_on(host):
    client = "systemd-run --uid bob -E DOCKER_HOST=unix:///run/gpugate/team.sock --unit"
    host.run("mkfifo -m 666 /run/typing; systemd-run sh -c 'sleep 999 > /run/typing'")
    host.run(
        f"{client} attached sh -c 'docker run -i --stop-timeout 1 --name job --network none busybox cat < /run/typing'"
    )
    eventually(lambda: "job" in host.docker("team", "ps").stdout, "the job to start")
    host.run(f"{client} following docker logs -f job")

    host.run("gpasswd -d bob ml; gpasswd -a carol ml")
    eventually(lambda: shell(host, "carol", "docker ps", check=False).code == 0, "carol to join", timeout=60)
    script = f"{RUN} -v ~/new:/n busybox true"
    eventually(lambda: shell(host, "carol", script, check=False).code == 0, "carol's home to open")
    eventually(lambda: host.run("systemctl is-active attached following", check=False).code, "bob's streams to end")
    assert shell(host, "bob", "docker ps", check=False).code
    assert "job" in host.docker("team", "ps").stdout
    assert "Container job of repo team still runs, and its owner bob is no member" in host.run("gpugate list").stdout
    changes = [(entry["event"], entry["member"], entry["account"]) for entry in audit(host)[-2:]]
    assert changes == [("join", "carol", "gpugate-warden"), ("leave", "bob", "gpugate-warden")]


def test_a_run_names_what_a_removed_member_leaves_running(host):
    shell(host, "alice", f"docker run -d --name train --network none --restart always -v ~:/h {SLEEPER}")
    run = set_up(host, [{**TEAM, "users": []}])
    assert run.says("alice leaves repo team, and these containers of theirs keep running: train.")
    assert "is closed to you" in shell(host, "carol", "docker exec train ls /h", check=False).stderr
    assert host.run("ls /etc/profile.d /etc/ssh/sshd_config.d | grep -F gpugate.", check=False).stdout == ""


def test_a_service_comes_back_with_its_home_after_a_reboot(host):
    shell(host, "carol", f"docker run -d --name service --network none --restart always -v ~:/h {SLEEPER}")
    host.reboot()
    shell(host, "carol", f"{RUN} -v ~/after/boot:/b busybox true")
    eventually(lambda: shell(host, "carol", "docker exec service touch /h/after/boot/x", check=False).code == 0)

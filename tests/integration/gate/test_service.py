"""The gate as a systemd service: members, limits, crashes, reloads and its sandbox."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.refusal import MAX_STREAMS
from lab.process import eventually
from support.gate_host import GATE, SOCKET, WORKSPACE, await_output, gate_pid, in_background, reconfigured, shell

PROGRAM = "/usr/local/lib/gpugate/gate.pyz"

HOLD_CONNECTIONS = f"""
import os, resource, socket, time
resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
held = [socket.socket(socket.AF_UNIX) for _ in range({MAX_STREAMS})]
for connection in held:
    connection.connect("{SOCKET}")
    connection.sendall(b"GET /events?filters=%7B%22type%22:%5B%22plugin%22%5D%7D HTTP/1.1\\r\\nHost: d\\r\\n\\r\\n")
    assert b" 200 " in connection.recv(4096)
print("full", flush=True)
while not os.path.exists("/tmp/let-go"):
    time.sleep(0.1)
"""


def works(host, repo="alpha"):
    return host.docker(repo, "ps", check=False).code == 0


def test_only_members_get_in(host):
    assert "permission denied" in host.docker("alpha", "ps", user="bob", check=False).stderr
    assert "permission denied" in host.docker("alpha", "ps", user="alice", direct=True, check=False).stderr
    # Alice is still in the socket's group, as an old login of hers would be.
    with reconfigured(host, "members.json", uids={}):
        assert "is not a member of repo alpha" in shell(host, "docker ps", check=False).stderr
        assert works(host)


def test_oversized_requests_get_a_clear_refusal(host):
    labels = "for n in $(seq 30); do echo $n=$(printf '%40000s' | tr ' ' x); done > /tmp/labels"
    assert (
        "exceeds 1024 KiB"
        in shell(host, f"{labels}; docker create --label-file /tmp/labels busybox", check=False).stderr
    )
    assert "exceed 64 KiB" in shell(host, "docker ps -f name=$(printf '%70000s' | tr ' ' x)", check=False).stderr


def test_a_repo_at_its_limit_of_streams_can_still_stop_its_jobs_and_affects_no_other(host):
    shell(host, "docker run -d --init --name job busybox sleep 97")
    host.write("/tmp/hold.py", HOLD_CONNECTIONS)
    in_background(host, "hold", "python3 /tmp/hold.py")
    try:
        await_output(host, "hold", "full")
        assert f"{MAX_STREAMS} streams" in shell(host, "docker wait job", check=False).stderr
        shell(host, "docker ps; docker stop job; docker rm job")
        assert works(host, "beta")
    finally:
        host.run("touch /tmp/let-go")
    eventually(lambda: not shell(host, "docker events --until 0s", check=False).code, "the streams to be given back")


def test_a_killed_gate_restarts_and_stops_no_container(host):
    def others():
        return host.run("systemctl show -P MainPID gpugate-gate@beta gpugate-engine@alpha; pgrep -fx 'sleep 98'").stdout

    shell(host, "docker run -d --name survivor busybox sleep 98")
    assert works(host, "beta")
    before = others()
    for _crash in range(7):
        host.run(f"kill -KILL {gate_pid(host)}")
        assert works(host)
    assert others() == before
    shell(host, "docker rm -f survivor")


@pytest.fixture
def program(host):
    host.run(f"cp -p {PROGRAM} /tmp/gate.pyz")
    yield PROGRAM
    host.run(f"install -m 644 /tmp/gate.pyz {PROGRAM}; systemctl restart {GATE}")


def test_a_reload_puts_the_new_program_in_service_and_cuts_no_stream(host, program):
    host.run("mkfifo /tmp/keys")
    in_background(host, "attached", "(echo before; cat /tmp/keys) | docker run --rm -i busybox cat")
    await_output(host, "attached", "before")
    old = gate_pid(host)
    host.run(f"sed 's/swarm starts/SWARM STARTS/' /tmp/gate.pyz > {program}.new; mv {program}.new {program}")

    host.run(f"systemctl reload {GATE}; systemctl reload {GATE}")

    assert "SWARM STARTS" in shell(host, "docker swarm init", check=False).stderr
    host.run("echo after > /tmp/keys")
    assert await_output(host, "attached", "exit") == "before\nafter\nexit 0\n"
    eventually(lambda: host.run("pgrep -f '[g]ate.pyz alpha'").stdout.split() == [str(gate_pid(host))], "one gate")
    assert gate_pid(host) != old
    # systemd must be watching the successor as it watched the first.
    host.run(f"kill -KILL {gate_pid(host)}")
    assert works(host)


@pytest.mark.parametrize("reload", [f"! systemctl reload {GATE}", "! python3 /tmp/gate.pyz --reload $old"])
def test_a_broken_program_fails_the_reload_and_the_old_gate_serves_on(host, program, reload):
    assert works(host)
    old = gate_pid(host)
    host.run(f"old={old}; echo 'not a program' > {program}.new; mv {program}.new {program}; {reload}")
    assert works(host)
    assert gate_pid(host) == old


def test_the_sandbox_lets_an_upload_take_the_fast_way(host):
    def rings():
        return host.read(f"/proc/{gate_pid(host)}/maps").count("memfd:gpugate-upload")

    shell(host, "docker create --name target busybox; head -c 20MB /dev/urandom > big; tar cf big.tar big")
    host.run("mkfifo /tmp/rest")
    in_background(host, "upload", f"cat <(head -c 5MB {WORKSPACE}/big.tar) /tmp/rest | docker cp - target:/")
    eventually(rings, "the upload to get its ring")
    host.run(f"tail -c +5000001 {WORKSPACE}/big.tar > /tmp/rest")

    assert await_output(host, "upload", "exit") == "exit 0\n"
    assert rings() == 0
    shell(host, "docker cp target:/big - | tar xO | cmp - big; docker rm target; rm big big.tar")


def test_the_gate_sees_only_its_own_repo_and_has_two_capabilities(host):
    assert works(host)
    root = f"/proc/{gate_pid(host)}/root"
    listing = host.run(
        f"cd {root}; shopt -s nullglob\n"
        "echo srv/gpugate/*/* etc/gpugate/repos/* var/lib/* run/*.sock run/gpugate/*.sock run/*/*/*.sock"
    ).stdout
    assert listing.split() == [
        "srv/gpugate/alpha/gpugate.json",
        "srv/gpugate/alpha/workspace",
        "etc/gpugate/repos/alpha",
        "var/lib/gpugate",
        "run/gpugate/engine/alpha.sock",
    ]
    assert "Read-only" in host.run(f"touch {root}/var/lib/gpugate/ledger.json", check=False).stderr
    assert "CapEff:\t0000000000000003" in host.read(f"/proc/{gate_pid(host)}/status")

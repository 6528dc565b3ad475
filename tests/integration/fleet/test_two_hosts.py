"""A member finds a free card on another host, through its real sshd, and runs a job there."""

import json
import os

import pytest

from lab.playbook import play
from lab.process import eventually
from support.pool_host import ANY, OPEN, REPORT, await_holders
from support.repos import GPU0, GPU1, SLEEPER

pytestmark = pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="it needs both lab hosts, so it runs alone")

# Lab hosts share no network, only this volume. Through it, a port in the first one's `outside` leads to the second.
WIRE = "/var/cache/lab-bytecode/two-hosts.sock"
FROM_FIRST = f"nsenter --net=/run/netns/outside socat TCP-LISTEN:2202,fork,reuseaddr UNIX-CONNECT:{WIRE}"
TO_SECOND = f"socat UNIX-LISTEN:{WIRE},fork,unlink-early TCP:127.0.0.1:22"


def declared(device, **more):
    repos = [{"name": "a", "users": ["alice"], "pool": {"cards": 1}}]
    return {"gpugate_repos": repos, "gpugate_pool": {"devices": [device]}, **more}


def test_a_job_goes_to_the_host_with_a_free_card_once_its_key_is_known(restore):
    first, second = restore("gpu01"), restore("gpu02")
    play({first: declared(GPU0), second: declared(GPU1, gpugate_ssh_address="outside.test:2202")})
    second.run(f"systemctl start ssh; systemd-run {TO_SECOND}")
    first.run(f"systemd-run {FROM_FIRST}")

    def alice(script, check=True):
        return first.run(script, user="alice", check=check)

    def why_unknown():
        return {each["host"]: each["unknown"] for each in json.loads(alice("gpugate free -o json").stdout)["hosts"]}

    alice("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; echo 'StrictHostKeyChecking no' > ~/.ssh/config")
    second.run("mkdir ~/.ssh; cat > ~/.ssh/authorized_keys", user="alice", stdin=alice("cat ~/.ssh/*.pub").stdout)
    for host in (first, second):
        host.load_busybox("a")
    alice(f'docker -H "$(gpugate pick)" run -d --name near {ANY} {SLEEPER}')
    await_holders(first, "near")

    eventually(lambda: "Its host key is not known" in why_unknown()["gpu02"], "sshd to show its key", timeout=20)
    assert alice("ls ~/.ssh").stdout.split() == ["config", "id_ed25519", "id_ed25519.pub"]
    refused = alice('docker -H "$(gpugate pick)" ps', check=False)
    assert (refused.code, "Run `ssh -p 2202 outside.test` once" in refused.stderr) == (1, True)
    assert "gpugate-picked-no-host" in refused.stderr

    key = second.read("/etc/ssh/ssh_host_ed25519_key.pub")
    first.write("/etc/ssh/ssh_known_hosts", f"[outside.test]:2202 {key}")
    print(table := alice("gpugate free").stdout)
    assert [("0 of 1" in row, "1 of 1" in row) for row in table.splitlines()[1:]] == [(True, False), (False, True)]
    far = alice(f"docker -H \"$(gpugate pick --min-memory 8G)\" run --rm {ANY} busybox sh -c '{REPORT}'")
    assert "picked gpu02, repo a" in far.stderr
    assert (far.stdout.count(OPEN), "/dev/nvidia1" in far.stdout) == (1, True)

"""Lab hosts that a real earlier release has set up, with work in progress.

Run in the lab as a program, it records what they store as the unit tests' captures.
"""

import json
import tempfile
from pathlib import Path

from lab import Host, release
from lab.playbook import play
from lab.process import PROJECT, eventually
from support.gate_host import shell
from support.pool_host import ANY, QUEUED, await_holders, await_waiting
from support.repos import GPU0, GPU1, SLEEPER, exclusive

CAPTURES = PROJECT / "tests/unit/migrate/captures"
END = "2099-01-04"
ALPHA = {"name": "alpha", "users": ["alice"], "ports": "8100-8109", "grants": [exclusive(GPU0)]}
GUEST = {"name": "guest", "users": ["bob"]}
DECLARED = {
    "1.0.1": {
        "gpugate_repos": [
            ALPHA,
            GUEST | {"grants": [{"device": GPU1, "until": END}]},
            {"name": "fork", "fork_of": "alpha"},
        ],
        "gpugate_on_revoke": "stop",
    },
    "1.1.0": {
        "gpugate_repos": [
            ALPHA | {"ports": ["8100-8109", 8200], "pool": {"cards": 1}, "limits": {"memory": "2G", "pids": 500}},
            GUEST | {"grants": [{"device": GPU0, "lent_by": "alpha", "until": END}], "docker_socket": True},
        ],
        "gpugate_pool": {"devices": [GPU1], "max_time": "2h"},
        "gpugate_on_unhealthy": "cordon",
        "gpugate_metrics_file": "/var/tmp/gpugate.prom",
        "gpugate_shared_ports": "9100-9199",
    },
}
DATA = """
head -c 1M /dev/urandom > weights
docker run --name first --net none busybox sh -c 'mkdir /opt; touch /opt/deleted'; docker commit first first
docker run --name keeper --net none -v results:/v -v $PWD:/w first sh -ec 'rm -r /opt; mkdir /opt; touch /opt/new
cp /w/weights /v/; chown 999:998 /v/weights; touch /tmp/tool; chown 70:71 /tmp/tool; chmod 4755 /tmp/tool'
docker commit keeper trained:v1
"""
# It notes each signal, and has saved once the file `go` is there.
SAVER = """docker run -d --name saver --net none --stop-signal USR1 --stop-timeout 100 -v $PWD:/w -w /w busybox sh -c '
trap "echo USR1 >> signals" USR1; trap "echo TERM >> signals" TERM; touch ready
until [ -e signals -a -e go ]; do usleep 50000; done; touch saved'
until [ -e ready ]; do sleep 0.05; done
"""


def set_up(host, version, tree):
    """alpha has data, a `saver` and a `service` on a card. With a pool, `queued` waits for that card."""
    play({host: DECLARED[version]}, cwd=tree)
    for repo in ("alpha", "guest"):
        host.load_busybox(repo)
    own, lent = (ANY, GPU0) if version == "1.1.0" else (f"--device {GPU0}", GPU1)
    shell(host, f"{DATA}{SAVER}docker run -d --name service --restart unless-stopped {own} {SLEEPER}")
    host.docker("guest", f"run -d --name borrower --device {lent} {SLEEPER}", user="bob")
    if version == "1.1.0":
        shell(host, f"docker run -d --name queued {QUEUED} {SLEEPER}")
        await_holders(host, "service")
        await_waiting(host, "queued")
        eventually(lambda: not json.loads(host.read("/var/lib/gpugate/claims.json"))["unlogged"], "the audit log")


def _capture(host, version, tree):
    set_up(host, version, tree)
    if version == "1.1.0":
        host.run("lab-hardware fault 0 reset; lab-hardware load 1 50")
        drain = {"gpugate.host.nvidia_driver": {"step": "drain", "version": "590.44.01"}}
        play({host: DECLARED[version] | {"gpugate_drain": [GPU0]}}, "playbooks/grants.yml", cwd=tree)
        play({host: {}}, [drain], cwd=tree)
        are_written = "cd /var/lib/gpugate; ls health.json usage/totals.json"
        eventually(lambda: not host.run(are_written, check=False).code, "health and usage", timeout=200)
    places = "/etc/gpugate /etc/rediacc /var/lib/gpugate /srv/gpugate/*/gpugate.json"
    files = {name: host.read(name) for name in sorted(host.run(f"find {places} -type f").stdout.split())}
    (CAPTURES / f"{version}.json").write_text(json.dumps(files, indent=1) + "\n")


if __name__ == "__main__":
    for each in release.COMMITS:
        with tempfile.TemporaryDirectory() as folder:
            try:
                _capture(Host("capture").create(), each, release.export(each, Path(folder)))
            finally:
                Host("capture").destroy()

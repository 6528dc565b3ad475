"""What the gate costs, beside the direct socket and HAProxy: PYTHONPATH=molecule python -m benchmarks.gate"""

from __future__ import annotations

from pathlib import Path

from lab import Host
from lab.playbook import converge

PROBE = Path(__file__).with_name("gate_probe.py")

HAPROXY_CONFIG = """\
defaults
    mode http
    timeout connect 10s
    timeout client 1h
    timeout server 1h
listen docker
    bind /run/haproxy-bench.sock
    server engine /run/gpugate/engine/bench.sock
"""


def prepare(host: Host) -> None:
    converge(host, {"gpugate_repos": [{"name": "bench"}]})
    host.load_busybox("bench")
    # The repo's /dev/shm is a tmpfs, which keeps the disk out of the figures.
    host.docker("bench", "run -d --name box --network none -v /dev/shm:/memory busybox sleep 1d", direct=True)
    host.write("/etc/haproxy/bench.cfg", HAPROXY_CONFIG)
    host.run("systemd-run --unit haproxy-bench haproxy -f /etc/haproxy/bench.cfg")


def main() -> None:
    host = Host("bench-gate")
    try:
        prepare(host.create())
        print(host.run("python3 -", stdin=PROBE.read_bytes(), timeout=1800).stdout, end="")
    finally:
        host.destroy()


if __name__ == "__main__":
    main()

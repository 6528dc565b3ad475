"""What the pool costs, beside a granted card: PYTHONPATH=molecule python -m benchmarks.pool"""

from __future__ import annotations

from pathlib import Path

from lab import Host
from lab.playbook import converge

PROBE = Path(__file__).with_name("pool_probe.py")
VARIABLES = {
    "gpugate_pool": {"devices": ["nvidia.com/gpu=1"]},
    "gpugate_repos": [
        {"name": "bench", "grants": ["nvidia.com/gpu=0"], "pool": {"cards": 1}},
        {"name": "rival", "pool": {"cards": 1}},
    ],
}


def main() -> None:
    host = Host("bench-pool")
    try:
        converge(host.create(), VARIABLES)
        for repo in ("bench", "rival"):
            host.load_busybox(repo)
        print(host.run("python3 -", stdin=PROBE.read_bytes(), timeout=1800).stdout, end="")
    finally:
        host.destroy()


if __name__ == "__main__":
    main()

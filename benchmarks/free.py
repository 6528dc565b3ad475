"""What `gpugate free` takes for thirty other hosts, beside one: python -m benchmarks.free

The command is the real one, packed as hosts get it. ssh is a stand-in that waits as long as the command takes to
answer for one host, and prints that answer. So neither a network nor the work of real handshakes is in the figures.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from plugins.module_utils._access.grants import Grant
from plugins.module_utils._access.ledger import Ledger, write_ledger
from plugins.module_utils._declare.fleet import FLEET_FILE, Fleet, Peer
from plugins.module_utils._declare.grants import POOL, Terms
from plugins.module_utils._declare.stored import HostConfig, RepoConfig
from plugins.plugin_utils.zipapp import build

ROUNDS, MANY, TARGET = 7, 30, 2
COMMAND = """
import pathlib, sys
folder = pathlib.Path(sys.argv[1])
sys.path.insert(0, str(folder / "agent.pyz"))
from gpugate._base import paths
paths.RUN_DIR = folder
for name in ("HOST_CONFIG", "LEDGER", "FLEET"):
    setattr(paths, name, folder / getattr(paths, name).name)
from gpugate._agent import main
sys.exit(main(["gpugate", "free", "--output=json", *sys.argv[2:]]))
"""


def make_host(folder: Path) -> None:
    """It has a pool of eight cards."""
    (folder / "agent.pyz").write_bytes(build("agent"))
    (folder / "host.json").write_text(HostConfig(repos={"vision": RepoConfig(0)}).to_text())
    (folder / "vision.sock").touch()
    grants = [Grant(POOL, f"nvidia.com/gpu={n}", cards=frozenset({f"GPU-{n}"}), exclusive=True) for n in range(8)]
    write_ledger(folder / "ledger.json", Ledger(tuple(grants), Terms({"vision": 8})))
    stand_in(folder / "systemctl", "echo gpugate-warden.service loaded active running")


def stand_in(program: Path, script: str) -> None:
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)


def timed(folder: Path, others: int, *arguments: str) -> tuple[float, str]:
    peers = tuple(Peer(f"gpu{number}", f"gpu{number}.invalid", None) for number in range(others))
    FLEET_FILE.write(folder / "fleet.json", Fleet("here", peers))
    environment, start = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}, time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", COMMAND, folder, *arguments], env=environment, text=True)
    seconds = time.perf_counter() - start
    if [host["unknown"] for host in json.loads(printed)["hosts"]] != [None] * (others + 1):
        raise SystemExit(f"Not every host answered:\n{printed}")
    return seconds, printed


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        make_host(folder := Path(name))
        delay, answer = min(timed(folder, 0, "--here") for _round in range(ROUNDS))
        (folder / "answer").write_text(answer)
        stand_in(folder / "ssh", f'sleep {delay:.3f}; exec cat "${{0%/*}}/answer"')
        rounds = [(timed(folder, 1)[0], timed(folder, MANY)[0]) for _round in range(ROUNDS)]
    one, many = map(statistics.median, zip(*rounds))
    print(
        f"gpugate free, with a stand-in ssh that answers in {delay:.2f} s: one host {one:.2f} s, {MANY} hosts "
        f"{many:.2f} s, ratio {many / one:.2f} (target {TARGET})"
    )
    return int(many / one > TARGET)


if __name__ == "__main__":
    sys.exit(main())

"""What reading a layer costs, beside `tar tzf`: python -m benchmarks.layers [LAYER.tar.gz ...]

With no argument it makes a layer shaped like an installed CUDA wheel, another ten times as large, and one of a
million empty files.
"""

from __future__ import annotations

import gzip
import io
import os
import random
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(PROJECT / "tests"), str(PROJECT / "collections")]

from support.image_layers import SITE, elf, fatbin  # noqa: E402

ROUNDS = 5
# The whole of a first read, but for the download: the digest, the scan, and laying the files out.
SCAN = f"""
import os, sys
sys.path.insert(0, {str(PROJECT / "plugins")!r})
from module_utils._images.layers.scan import scan_layer
from module_utils._images.layers.tar import chunks_of
from module_utils._images.layers.tree import Tree
with open(sys.argv[1], "rb") as file:
    Tree([scan_layer(chunks_of(file.read), os.path.getsize(sys.argv[1]), lambda size: None)])
sys.stderr.write(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def make_layer(path: Path, units: int) -> None:
    """A unit has 1,300 sources and 100 MB of libraries. Their code is this Python's, and their kernels do not pack."""
    generator = random.Random(0)
    sources = [file.read_bytes()[:12_000] for file in sorted(Path(os.__file__).parent.glob("*.py"))]
    code = b"".join(file.read_bytes() for file in sorted(Path(os.__file__).parent.glob("lib-dynload/*.so")))
    code = (code * (5_000_000 // len(code) + 1))[:5_000_000]
    kernels = b"".join(fatbin("sm_80", "sm_90", payload=generator.randbytes(50_000)) for _ in range(50))
    library = elf(code + kernels, ["libcudart.so.13"])
    with gzip.open(path, "wb", 6) as packed, tarfile.open(fileobj=packed, mode="w|") as archive:
        for unit in range(units):
            files = {f"module{number}.py": generator.choice(sources) for number in range(1300)}
            for name, content in {**files, **{f"lib/lib{number}.so": library for number in range(10)}}.items():
                entry = tarfile.TarInfo(f"{SITE}/package{unit}/{name}")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))


def make_crowded_layer(path: Path) -> None:
    with gzip.open(path, "wb", 1) as packed:
        for number in range(1_000_000):
            packed.write(tarfile.TarInfo(f"data/{number // 1000}/{number}.txt").tobuf())
        packed.write(bytes(1024))


def timed(*command: str) -> tuple[float, str]:
    start = time.perf_counter()
    run = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - start, run.stderr


def measure(layers: list[Path], rounds: int = ROUNDS) -> None:
    scans: dict[Path, list[tuple[float, str]]] = {layer: [] for layer in layers}
    tars: dict[Path, list[float]] = {layer: [] for layer in layers}
    for _round in range(rounds):
        for layer in layers:
            tars[layer].append(timed("tar", "tzf", str(layer))[0])
            scans[layer].append(timed(sys.executable, "-c", SCAN, str(layer)))
    first = None
    print("layer MB  tar tzf s  scan s  to tar (target 1)  peak MB (target 100)  size, time to the first")
    for layer in layers:
        size, tar = layer.stat().st_size, statistics.median(tars[layer])
        scan = statistics.median(seconds for seconds, _peak in scans[layer])
        peak = max(int(line.split()[1]) for _seconds, line in scans[layer]) * 1024 / 1e6
        first = first or (size, scan)
        growth = f"{size / first[0]:.1f}, {scan / first[1]:.1f}"
        print(f"{size / 1e6:8.0f}  {tar:9.2f}  {scan:6.2f}  {scan / tar:17.2f}  {peak:20.0f}  {growth}")


def main() -> None:
    if sys.argv[1:]:
        measure([Path(name) for name in sys.argv[1:]])
        return
    with tempfile.TemporaryDirectory() as folder:
        layers = [Path(folder, f"{units}.tar.gz") for units in (1, 10)]
        for layer, units in zip(layers, (1, 10)):
            make_layer(layer, units)
        measure(layers)
        print("A million empty files, where the target is 256 MB:")
        make_crowded_layer(layers[0])
        measure(layers[:1], rounds=1)


if __name__ == "__main__":
    main()

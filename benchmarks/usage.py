"""What `gpugate usage` takes for a year of eight busy cards, beside one day: python -m benchmarks.usage"""

from __future__ import annotations

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PLUGINS = Path(__file__).resolve().parents[1] / "plugins"
sys.path.insert(0, str(PLUGINS))

from module_utils._base import paths  # noqa: E402
from module_utils._report.meter import DAY, HOUR, Entry, Use, add_to_day, day_of  # noqa: E402

ROUNDS = 5
COMMAND = f"""
import pathlib, sys
sys.path.insert(0, {str(PLUGINS)!r})
from module_utils._base import paths
from module_utils._agent import main
paths.STATE_DIR = pathlib.Path(sys.argv[1])
sys.exit(main(["gpugate", "usage", "--by", "account", "--since", sys.argv[2]]))
"""


def record_a_year() -> None:
    """Each card has two of twenty accounts in every hour."""
    generator, today = random.Random(0), int(time.time()) // DAY * DAY
    for day in range(today - 365 * DAY, today + 1, DAY):
        rows = {
            Entry(hour, f"0000:{card:02x}:00.0", f"repo-{user % 5}", f"account-{user}"): Use(
                HOUR / 2, generator.uniform(0, HOUR / 2)
            )
            for hour in range(day, day + DAY, HOUR)
            for card in range(8)
            for user in generator.sample(range(20), 2)
        }
        add_to_day(day_of(day), rows)


def timed(since: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", COMMAND, paths.STATE_DIR, since], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths.STATE_DIR = Path(folder)
        record_a_year()
        size = sum(file.stat().st_size for file in paths.usage_dir().iterdir())
        day, year = map(statistics.median, zip(*((timed("1d"), timed("1y")) for _round in range(ROUNDS))))
    print(
        f"gpugate usage: a day {day:.2f} s, a year {year:.2f} s (target 1), ratio {year / day:.1f}, {size / 1e6:.1f} MB"
    )


if __name__ == "__main__":
    main()

"""Feed mutated binaries to the fatbin and ELF readers, and mutated layers to all that leads to a verdict.

Usage: python tests/fuzz/fuzz_layers.py [SECONDS [SEED]]
"""

import collections
import random
import sys
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(PROJECT / "collections"), str(PROJECT / "tests")]

from support.image_fuzzing import check_binary, check_layer, mutated_binary, mutated_layer  # noqa: E402


def main(seconds=60, seed=None):
    seed = random.randrange(2**32) if seed is None else seed
    print(f"seed {seed}")
    generator, outcomes, deadline = random.Random(seed), collections.Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        outcomes.update(check_binary(mutated_binary(generator), generator) for _ in range(20))
        outcomes[check_layer(mutated_layer(generator))] += 1
    print(f"{sum(outcomes.values())} inputs, no fault: {dict(outcomes.most_common())}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Sets of ports, as ranges that include both ends."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .errors import GrammarError

Range = tuple[int, int]
Ranges = tuple[Range, ...]

# Past any number of five digits
_BEYOND = (100_000, 100_000)


def read_range(text: str) -> Range:
    text = text.strip()
    if re.fullmatch(r"[0-9.-]+(:[0-9-]+)+(/tcp|/udp)?", text):
        raise GrammarError(
            "is not a port range: it has a colon, as in `docker run -p`. "
            "Write the host's port alone, or a range like 8100-8199."
        )
    found = re.fullmatch(r"([1-9][0-9]{0,4})(?: *(?:-|\N{EN DASH}|\.\.) *([1-9][0-9]{0,4}))?", text)
    if not (found and int(found[1]) <= int(found[2] or found[1]) <= 65535):
        raise GrammarError("is not a port range. Write it like 8100-8199: lowest port first, and no leading zeros.")
    return int(found[1]), int(found[2] or found[1])


def covers(ranges: Iterable[Range], port: int) -> bool:
    return any(low <= port <= high for low, high in ranges)


def merged(ranges: Iterable[Range]) -> Ranges:
    """Return the same ports in order, in as few ranges as will hold them."""
    result: list[Range] = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(high, result[-1][1])
        else:
            result.append((low, high))
    return tuple(result)


def within(ranges: Iterable[Range], limit: Range) -> Ranges:
    cut = ((max(low, limit[0]), min(high, limit[1])) for low, high in ranges)
    return tuple((low, high) for low, high in cut if low <= high)


def without(ranges: Iterable[Range], others: Iterable[Range]) -> Ranges:
    taken = merged(others)
    gaps = [(before[1] + 1, after[0] - 1) for before, after in zip([(-1, -1), *taken], [*taken, _BEYOND])]
    return tuple(piece for each in ranges for piece in within(gaps, each))


def widest(ranges: Iterable[Range]) -> Range:
    return max(ranges, key=lambda each: each[1] - each[0])


def spelt(ranges: Iterable[Range]) -> str:
    return ", ".join(f"{low}-{high}" if high > low else str(low) for low, high in ranges)

"""Which host port a container gets when it names none.

The engine could pick one of a range by itself, but it counts each address apart, takes one range only, and knows
neither the ports that other containers will ask for nor those of the host.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Set
from dataclasses import dataclass

from ..._common.errors import GpugateError
from ..._common.port_ranges import Range, Ranges, spelt, widest, within, without


@dataclass
class PortChoice:
    own: Ranges
    shared: Ranges
    # In use now
    busy: Set[int]
    # Those too, and the ones that a container will ask for when it starts
    promised: set[int]

    def take(self, limit: Range) -> str:
        """Return a port within `limit`. Where all are promised, return a range, and the engine picks at each start."""
        own, shared = within(self.own, limit), within(self.shared, limit)
        for port in _candidates(own, shared):
            if port not in self.promised:
                self.promised.add(port)
                return str(port)
        if own:
            return "{}-{}".format(*widest(without(own, ((port, port) for port in self.busy)) or own))
        raise GpugateError(
            f"no host port is free among {spelt(shared or [limit])}. "
            "Remove a container that has one, or ask the operator for `ports`."
        )


def _candidates(own: Ranges, shared: Ranges) -> Iterator[int]:
    # People who name ports start at the bottom.
    for low, high in reversed(own):
        yield from range(high, low - 1, -1)
    # No other repo knows of the choice until the container starts, and chance keeps two from meeting.
    for low, high in sorted(shared, key=lambda each: each[0] - each[1]):
        start = random.randint(low, high)
        yield from range(start, high + 1)
        yield from range(low, start)

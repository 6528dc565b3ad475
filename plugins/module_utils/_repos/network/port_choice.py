"""Which host port a container gets when it names none.

The engine could pick one of a range by itself, but it counts each address apart, takes one range only, and knows
neither the ports that other containers will ask for nor those of the host.
"""

from __future__ import annotations

import random
from collections.abc import Collection

from ..._common.errors import GpugateError
from ..._common.port_ranges import Range, Ranges, spelt, widest, without


def choose_port(limit: Range, own: Ranges, shared: Ranges, busy: Collection[int], promised: Collection[int]) -> str:
    """Return a port within `limit`. Where all are `promised`, return a range, and the engine picks at each start."""
    beyond = [(0, limit[0] - 1), (limit[1] + 1, 65535)]
    own, shared = without(own, beyond), without(shared, beyond)
    idle = without(own, ((port, port) for port in busy))
    if free := without(idle, ((port, port) for port in promised)):
        # People who name ports start at the bottom.
        return str(free[-1][1])
    # No other repo knows of the choice until the container starts, and chance keeps two from meeting.
    if free := without(shared, ((port, port) for port in (*busy, *promised))):
        return str(random.randint(*widest(free)))
    if own:
        return "{}-{}".format(*widest(idle or own))
    raise GpugateError(
        f"no host port is free among {spelt(shared) or spelt([limit])}. "
        "Remove a container that has one, or ask the operator for `ports`."
    )

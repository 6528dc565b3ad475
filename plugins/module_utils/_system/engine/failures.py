"""What the words of a start that failed say about its cause. An engine gives the same status for most."""

from __future__ import annotations

import re

# What the engine says of a name or a node, and the runtime of a spec's mounts and hooks. A tenant's binds fail earlier.
_OF_THE_CARD = ("CDI device", 'driver "cdi"', "bind mount source stat", "error mounting", " hook")
_OF_THE_CONTAINER = re.compile(
    r"(?:container process|container init|process caused): exec: "
    r"|unable to find (?:user|group) |chdir to cwd |Cannot mkdir: .* is not a directory"
    r"|error setting rlimit|container init was OOM-killed|open /proc/sys/\S+: no such file"
    r"|network \S+ not found|could not find a network matching|marked for removal|No such container"
)


def blames_the_card(error: str) -> bool:
    return any(sign in error for sign in _OF_THE_CARD)


def blames_the_container(error: str) -> bool:
    """Tell whether it would fail again on a sound host. What is not known to may pass."""
    return _OF_THE_CONTAINER.search(error) is not None

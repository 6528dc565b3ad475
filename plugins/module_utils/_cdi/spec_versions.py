"""Which versions of the CDI format each Docker Engine reads."""

from __future__ import annotations

Version = tuple[int, ...]

SPEC_VERSIONS: tuple[Version, ...] = (
    (0, 3, 0),
    (0, 4, 0),
    (0, 5, 0),
    (0, 6, 0),
    (0, 7, 0),
    (0, 8, 0),
    (1, 0, 0),
    (1, 1, 0),
)

# The first engine of each range, and the newest format that the range reads. Newest first.
_ENGINES: tuple[tuple[Version, Version], ...] = (
    ((29, 2), (1, 1, 0)),
    ((28, 1), (1, 0, 0)),
    ((27, 4), (0, 8, 0)),
    ((26, 1), (0, 7, 0)),
    ((26, 0), (0, 6, 0)),
    ((25, 0, 17), (0, 8, 0)),
    ((), (0, 6, 0)),
)


def newest_spec_version(engine_version: Version | None) -> Version:
    """With no engine to go by, every known version is accepted."""
    if engine_version is None:
        return SPEC_VERSIONS[-1]
    return next(newest for first, newest in _ENGINES if engine_version >= first)


def dotted(version: Version) -> str:
    return ".".join(map(str, version))

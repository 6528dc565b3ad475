"""The trees that a repo's gate and daemon do not see: other repos, other daemons' sockets, and people's files."""

from __future__ import annotations

from pathlib import PurePosixPath

from ..._common import paths

HIDDEN_TREES = ("/run", "/srv", "/var/lib", "/home", "/root", str(paths.CONFIG_DIR))


def is_hidden(path: str | PurePosixPath) -> bool:
    return any(PurePosixPath(path).is_relative_to(tree) for tree in HIDDEN_TREES)

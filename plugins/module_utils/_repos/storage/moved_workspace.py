"""Keeping containers' binds working after their repo's folder has moved.

A container's bind of the workspace is a volume that names the workspace's path, in a file of the engine's.
"""

from __future__ import annotations

import contextlib
import json

from ..._common.changes import Changes
from ..._common.files import to_json, write_atomically
from ..._gate.policy.bind_roots import RESERVED_PREFIX, is_for_writing, root_of
from ..._system.host_config import HostConfig
from .view import view_pid


def follow_workspace(repo: str, config: HostConfig, changes: Changes) -> list[str]:
    """Point those volumes at today's workspace, and return the former paths that they are named after."""
    workspace, former = str(config.workspace(repo)), set()
    for file in sorted(config.engine_data(repo).glob(f"volumes/{RESERVED_PREFIX}*/opts.json")):
        with contextlib.suppress(KeyError, TypeError, ValueError):
            options, root = json.loads(file.read_bytes()), root_of(file.parent.name)
            is_workspace = "ro" not in options["MountOpts"].split(",") and not is_for_writing(file.parent.name)
            if root == workspace == options["MountDevice"] or not is_workspace:
                continue
            if options["MountDevice"] != workspace:
                if view_pid(repo):
                    # A running daemon has read the file already.
                    continue
                moved = to_json({**options, "MountDevice": workspace})
                changes.do(f"point the binds of {root} at {workspace}", write_atomically, file, moved, 0o600)
            former.add(root)
    return sorted(former - {workspace})

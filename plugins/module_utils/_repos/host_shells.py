"""Keeping members' own processes off the cards, by an entry for each member in the access list of each node.

That binds an account wherever it runs, cron included, and leaves the nodes' mode and every other account alone. So root
and `sudo` work as before. A container gets nodes of its own, which have no such list.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

from .._base import paths
from .._base.changes import Changes
from .._base.codec import DamagedError, read_document
from .._base.errors import GpugateError
from .._base.files import locked_unless, to_json
from .._cards.live import card_nodes
from .._system.acl import denying, read_acl, write_acl
from .members import member_uids

_FORMAT = 1
_CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "kfd")


def record_file() -> Path:
    """It exists while host shells are denied, and tells our entries from other people's."""
    return paths.CONFIG_DIR / "host-shells.json"


def denied_uids() -> set[int]:
    with contextlib.suppress(DamagedError, KeyError, TypeError):
        return set((read_document(record_file(), _FORMAT, "") or {})["uids"])
    return set()


def align_host_shells(changes: Changes, deny: bool | None = None) -> None:
    """With `deny` None it goes by the record, as the warden does."""
    if not (deny or record_file().exists()):
        return
    with locked_unless(changes.check_mode, paths.RUN_DIR / "host-shells.lock"):
        deny = record_file().exists() if deny is None else deny
        before, members = denied_uids(), _members() if deny else set()
        if deny:
            _record(before | members, changes)
        for node in _nodes():
            _align_node(node, members, before - members, changes)
        if deny:
            _record(members, changes)
        else:
            changes.remove(record_file())


def _members() -> set[int]:
    """Whoever a gate admits now. Members that cannot be known raise, which releases nobody."""
    repos = (file.parent.name for file in paths.repo_config_dir("").glob("*/gate.json"))
    return {uid for repo in repos for uid in member_uids(repo)} - {0}


def _nodes() -> list[str]:
    return [*card_nodes(), *(str(node) for name in _CONTROL_NODES if (node := Path("/dev", name)).is_char_device())]


def _record(uids: set[int], changes: Changes) -> None:
    changes.write(record_file(), to_json({"format": _FORMAT, "uids": sorted(uids)}))


def _align_node(node: str, denied: set[int], released: set[int], changes: Changes) -> None:
    try:
        before = read_acl(node)
        if (after := denying(before, denied, released)) != before:
            changes.do(f"set which members may open {node}", write_acl, node, after)
    except FileNotFoundError:
        return
    except OSError as error:
        if denied:
            raise GpugateError(
                f"Cannot keep members off {node}: {error.strerror}. gpugate_host_shells: deny needs a kernel with "
                "CONFIG_TMPFS_POSIX_ACL. Use one, or set it to report."
            ) from error

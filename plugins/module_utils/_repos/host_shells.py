"""Keeping members' own processes off the cards, by an entry for each member in the access list of each node.

That binds an account wherever it runs, cron included, and leaves the nodes' mode and every other account alone. So root
and `sudo` work as before. A container gets nodes of its own, which have no such list.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from .._access.members import members_file
from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec, DamagedError
from .._base.duty import Again
from .._base.errors import GpugateError
from .._base.files import locked_unless
from .._cards.live import card_nodes
from .._system.acl import denying, read_acl, write_acl
from .members import member_uids

_LOOK_SECONDS = 60.0
_NODE_FOLDERS = (Path("/dev"), Path("/dev/dri"), Path("/dev/nvidia-caps"))
_CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "kfd")


@dataclass(frozen=True)
class _Denied:
    uids: frozenset[int]


_DENIED = Codec(_Denied, 1, "")


def record_file() -> Path:
    """It exists while host shells are denied, and tells our entries from other people's."""
    return paths.CONFIG_DIR / "host-shells.json"


def denied_uids() -> set[int]:
    with contextlib.suppress(DamagedError):
        return set((_DENIED.read(record_file()) or _Denied(frozenset())).uids)
    return set()


def keep_shells_off_cards(changes: Changes) -> Again:
    """The duty. It follows the members, and the nodes, which a driver makes anew whenever it loads."""
    align_host_shells(changes)
    if not record_file().exists():
        return Again(_LOOK_SECONDS, files=[record_file()])
    return Again(_LOOK_SECONDS, _NODE_FOLDERS, [record_file(), paths.HOST_CONFIG, *map(members_file, _repos())])


def align_host_shells(changes: Changes, deny: bool | None = None) -> None:
    """With `deny` None it goes by the record, as the warden does."""
    if not (deny or record_file().exists()):
        return
    with locked_unless(changes.check_mode, paths.RUN_DIR / "host-shells.lock"):
        deny = record_file().exists() if deny is None else deny
        before = denied_uids()
        members = _members(before, changes) if deny else set()
        if deny:
            _record(before | members, changes)
        for node in _nodes():
            _align_node(node, members, before - members, changes)
        if deny:
            _record(members, changes)
        else:
            changes.remove(record_file())


def _members(before: set[int], changes: Changes) -> set[int]:
    """Return whoever a gate admits now. While one repo's members are unknown, nobody is released."""
    uids = set()
    for repo in _repos():
        try:
            uids |= member_uids(repo)
        except GpugateError as error:
            changes.warnings.append(f"Former members stay off the cards for now. {error}")
            uids |= before
    return uids - {0}


def _repos() -> list[str]:
    return [file.parent.name for file in paths.repo_config_dir("").glob("*/gate.json")]


def _nodes() -> list[str]:
    return [*card_nodes(), *(str(node) for name in _CONTROL_NODES if (node := Path("/dev", name)).is_char_device())]


def _record(uids: set[int], changes: Changes) -> None:
    changes.write(record_file(), _DENIED.text(_Denied(frozenset(uids))))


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

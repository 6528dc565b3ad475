"""Keeping login accounts off the cards, by an entry for each in the access list of each node.

That binds an account wherever it runs, cron included, and leaves the nodes' mode and every other account alone. So
root, `sudo` and the services' accounts work as before. A repo's container gets nodes of its own, with no such list.

Finding the accounts can wait long for a directory, so it is one duty, and guarding the nodes is another.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from .._access.members import members_file
from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec, DamagedError
from .._base.duty import Again
from .._base.errors import GpugateError
from .._base.files import HEADER, locked_unless, read_text
from .._base.text import excerpt
from .._cards.live import card_nodes
from .._system.acl import denying, read_acl, write_acl
from .accounts import LOGINS, find_account, login_uids, name_of, read_roster
from .default_socket import align_login_file
from .members import member_uids

EXPLANATION = "This account's own processes get no GPU on this host (gpugate_host_shells: deny)."
PROFILE = paths.SHELLS_PROFILE
# An alias, since a function's name can have no dash in every shell, and since scripts then run the program itself.
_PROFILE_TEXT = f"""{HEADER}gpugate_nvidia_smi() {{
    command nvidia-smi "$@" && return
    set -- "$?"
    for gpugate_node in /dev/nvidiactl /dev/dxg; do
        if [ -e "$gpugate_node" ] && [ ! -r "$gpugate_node" ]; then
            echo "gpugate: {EXPLANATION}" >&2
            echo "Run 'gpugate top' to see the cards, and use one from a container of your repo." >&2
            echo "The operator can make an exception with gpugate_shell_access." >&2
        fi
    done
    unset gpugate_node
    return "$1"
}}
if command -v nvidia-smi > /dev/null 2>&1 && ! alias nvidia-smi > /dev/null 2>&1; then
    alias nvidia-smi=gpugate_nvidia_smi
fi
"""

_LOOK_SECONDS, _SPARING_SECONDS = 60.0, 5.0
_NODE_FOLDERS = (Path("/dev"), Path("/dev/dri"), Path("/dev/nvidia-caps"))
_CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "kfd")
_ACCOUNT_FILES = (Path("/etc/passwd"), Path("/etc/group"))
_SEATS = Path("/run/systemd/seats")
_MOST_NAMED = 10


@dataclass(frozen=True)
class _Accounts:
    uids: frozenset[int]


@dataclass(frozen=True)
class _Exceptions:
    # For each entry of gpugate_shell_access, as the host last found them. So an outage of a directory closes nothing.
    uids: Mapping[str, frozenset[int]]


_ACCOUNTS, _EXCEPTIONS = Codec(_Accounts, 1, ""), Codec(_Exceptions, 1, "Run site.yml.")


def record_file() -> Path:
    """It has the accounts to keep off, and tells our entries from other people's."""
    return paths.CONFIG_DIR / paths.HOST_SHELLS.name


def _exceptions_file() -> Path:
    """It exists while host shells are denied."""
    return paths.CONFIG_DIR / paths.SHELL_ACCESS.name


def _spared_file() -> Path:
    """It has those of the record that are at the machine's own screen, or that have had a card open all along."""
    return paths.RUN_DIR / "spared-shells.json"


def denied_uids() -> set[int]:
    return _read_uids(record_file()) - _read_uids(_spared_file())


def admitted_uids() -> set[int] | None:
    """Return the login accounts that may open the cards, or None where all may."""
    with contextlib.suppress(DamagedError):
        if exceptions := _EXCEPTIONS.read(_exceptions_file()):
            return _read_uids(_spared_file()).union(*exceptions.uids.values())
    return None


def deny_host_shells(access: Sequence[str], changes: Changes) -> None:
    known: Mapping[str, frozenset[int]] = {}
    with contextlib.suppress(DamagedError):
        known = (_EXCEPTIONS.read(_exceptions_file()) or _Exceptions({})).uids
    exceptions, uids = _find_accounts({entry: known.get(entry, frozenset()) for entry in access}, changes)
    with _lock(changes):
        _install(exceptions, uids, changes)
    align_login_file(PROFILE, _PROFILE_TEXT, changes)


def release_host_shells(changes: Changes) -> None:
    align_login_file(PROFILE, "", changes)
    if record_file().exists() or _exceptions_file().exists():
        with _lock(changes):
            for node in _nodes():
                _align_node(node, set(), _read_uids(record_file()), changes)
            for file in (_exceptions_file(), record_file(), _spared_file()):
                changes.remove(file)


def follow_accounts(changes: Changes) -> Again:
    """The duty that keeps the record. An account that its directory does not list shows when it first logs in."""
    if not (known := _EXCEPTIONS.read(_exceptions_file())):
        return Again(_LOOK_SECONDS, files=[_exceptions_file()])
    exceptions, uids = _find_accounts(known.uids, changes)
    with _lock(changes):
        if _EXCEPTIONS.read(_exceptions_file()) != known:
            # A run has come meanwhile.
            return Again(0)
        _install(exceptions, uids, changes)
    files = [_exceptions_file(), record_file(), *_ACCOUNT_FILES, paths.HOST_CONFIG, *map(members_file, _repos())]
    return Again(_LOOK_SECONDS, [LOGINS], files)


def guard_nodes(changes: Changes) -> Again:
    """The duty that follows the nodes, which a driver makes anew whenever it loads. It also runs once at boot."""
    if not record_file().exists():
        return Again(_LOOK_SECONDS, files=[record_file()])
    with _lock(changes):
        uids = _read_uids(record_file())
        is_sparing = bool(uids) and _align_nodes(uids, uids, changes)
    return Again(_SPARING_SECONDS if is_sparing else _LOOK_SECONDS, [*_NODE_FOLDERS, _SEATS], [record_file()])


def _lock(changes: Changes) -> AbstractContextManager[None]:
    return locked_unless(changes.check_mode, paths.RUN_DIR / "host-shells.lock")


def _find_accounts(known: Mapping[str, frozenset[int]], changes: Changes) -> tuple[_Exceptions, set[int]]:
    """Return the exceptions, and the accounts to keep off. While one repo's members are unknown, nobody is released."""
    before, exceptions = _read_uids(record_file()), dict(known)
    for entry in known:
        if (found := _uids_of(entry)) is None:
            changes.warnings.append(
                f"gpugate_shell_access: the host does not find {entry!r} at present. Correct the name, or check the "
                "directory service. A group is written '@NAME'."
            )
        else:
            exceptions[entry] = found
    uids = login_uids(before)
    for repo in _repos():
        try:
            uids |= member_uids(repo)
        except GpugateError as error:
            changes.warnings.append(f"Former members stay off the cards for now. {error}")
            uids |= before
    return _Exceptions(exceptions), uids.difference({0}, *exceptions.values())


def _uids_of(entry: str) -> frozenset[int] | None:
    if not entry.startswith("@"):
        account = find_account(entry)
        return frozenset({account.pw_uid}) if account else None
    roster = read_roster(entry[1:], None)
    return frozenset(each.pw_uid for each in map(find_account, roster.users) if each) if roster else None


def _install(exceptions: _Exceptions, uids: set[int], changes: Changes) -> None:
    before = _read_uids(record_file())
    changes.write(_exceptions_file(), _EXCEPTIONS.text(exceptions))
    _align_nodes(uids, before, changes)
    _write_uids(record_file(), uids, changes)


def _align_nodes(uids: set[int], before: set[int], changes: Changes) -> bool:
    """Return whether an account is spared for a process. CUDA opens the nodes again as it runs, and would crash."""
    nodes, at_the_screen = _nodes(), _seated_uids() & uids
    busy = _processes_on(nodes, ((uids - before) | (uids & _read_uids(_spared_file()))) - at_the_screen)
    for uid, processes in sorted(busy.items()):
        changes.warnings.append(
            f"{excerpt(name_of(uid))} uses a card outside the gate: {', '.join(processes[:_MOST_NAMED])}. That "
            "is not stopped, but the account loses the cards once it has none open. To keep them, add it to "
            "gpugate_shell_access."
        )
    spared = at_the_screen | set(busy)
    if spared != _read_uids(_spared_file()):
        with changes.warning_of("An account may lose the cards under a running process."):
            _write_uids(_spared_file(), spared, changes)
    if uids - before:
        # Before the entries, so that an interrupted run leaves none that is not known as ours.
        _write_uids(record_file(), before | uids, changes)
    for node in nodes:
        _align_node(node, uids - spared, (before - uids) | spared, changes)
    return bool(busy)


def _seated_uids() -> set[int]:
    """Return the accounts that logind has a session for at one of the machine's screens."""
    lines = (re.findall(r"^UIDS=([0-9 ]*)$", read_text(seat) or "", re.M) for seat in _SEATS.glob("seat*"))
    return {int(uid) for line in lines for uid in " ".join(line).split()}


def _processes_on(nodes: Collection[str], uids: Collection[int]) -> dict[int, list[str]]:
    """Describe each of these accounts' processes that has one of the host's own nodes open."""
    found: dict[int, list[str]] = {}
    for process in Path("/proc").glob("[0-9]*") if nodes and uids else ():
        with contextlib.suppress(OSError):
            if (uid := process.stat().st_uid) in uids and any(_is_one(fd, nodes) for fd in (process / "fd").iterdir()):
                name = (read_text(process / "comm") or "").strip()
                found.setdefault(uid, []).append(f"{excerpt(name)} (pid {process.name})")
    return found


def _is_one(descriptor: Path, nodes: Collection[str]) -> bool:
    try:
        return (node := os.readlink(descriptor)) in nodes and descriptor.samefile(node)
    except OSError:
        return False


def _repos() -> list[str]:
    return [file.parent.name for file in paths.repo_config_dir("").glob("*/gate.json")]


def _nodes() -> list[str]:
    return [*card_nodes(), *(str(node) for name in _CONTROL_NODES if (node := Path("/dev", name)).is_char_device())]


def _read_uids(file: Path) -> set[int]:
    with contextlib.suppress(DamagedError):
        return set((_ACCOUNTS.read(file) or _Accounts(frozenset())).uids)
    return set()


def _write_uids(file: Path, uids: set[int], changes: Changes) -> None:
    changes.write(file, _ACCOUNTS.text(_Accounts(frozenset(uids))))


def _align_node(node: str, denied: set[int], released: set[int], changes: Changes) -> None:
    try:
        before = read_acl(node)
        if (after := denying(before, denied, released)) != before:
            changes.do(f"set which accounts may open {node}", write_acl, node, after)
    except FileNotFoundError:
        return
    except OSError as error:
        if denied:
            raise GpugateError(
                f"Cannot keep shells off {node}: {error.strerror}. That needs a kernel with CONFIG_TMPFS_POSIX_ACL. "
                "Use one, or set gpugate_host_shells: report."
            ) from error

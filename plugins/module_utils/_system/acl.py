"""A file's POSIX access list, in which an entry for one account outranks the file's mode."""

from __future__ import annotations

import errno
import os
import struct
from collections.abc import Callable, Collection, Mapping

# The permissions of each entry, by its tag and its uid or gid.
Acl = Mapping[tuple[int, int], int]

# A folder hands its default list to each new file in it.
ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
_HEADER, _ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")
_USER, _NAMED_GROUP, _NO_ID = 0x02, 0x08, 0xFFFFFFFF
_OWNER, _GROUP, _MASK, _OTHERS = ((tag, _NO_ID) for tag in (0x01, 0x04, 0x10, 0x20))


def read_acl(path: str, attribute: str = ACCESS) -> Acl:
    try:
        entries = os.getxattr(path, attribute)[len(_HEADER) :]
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        mode = os.stat(path).st_mode
        return {_OWNER: mode >> 6 & 7, _GROUP: mode >> 3 & 7, _OTHERS: mode & 7}
    return {(tag, number): permissions for tag, permissions, number in _ENTRY.iter_unpack(entries)}


def write_acl(path: str | int, acl: Acl, attribute: str = ACCESS) -> None:
    entries = (_ENTRY.pack(tag, permissions, number) for (tag, number), permissions in sorted(acl.items()))
    os.setxattr(path, attribute, _HEADER + b"".join(entries))


def renumbered(acl: Acl, uid: Callable[[int], int], gid: Callable[[int], int]) -> Acl:
    named = {_USER: uid, _NAMED_GROUP: gid}
    return {(tag, named.get(tag, int)(number)): permissions for (tag, number), permissions in acl.items()}


def open_to(gid: int) -> Acl:
    """Return the list that gives a group all that the owner has, and the others no writing."""
    return {_OWNER: 7, _GROUP: 7, (_NAMED_GROUP, gid): 7, _MASK: 7, _OTHERS: 5}


def readable_by(uids: Collection[int]) -> Acl:
    """Return the list of a folder that only its owner and these accounts may enter."""
    return {_OWNER: 7, _GROUP: 0, _MASK: 5, _OTHERS: 0, **{(_USER, uid): 5 for uid in uids}}


def denying(acl: Acl, denied: Collection[int], released: Collection[int]) -> Acl:
    """Return the list with nothing for `denied`, and without such entries for `released`.

    The rest is kept. So is what somebody has given one of `denied` by name, as logind does for a desktop.
    """
    after = {key: bits for key, bits in acl.items() if bits or key[0] != _USER or key[1] not in released}
    after = {**{(_USER, uid): 0 for uid in denied}, **after}
    if after == acl:
        return acl
    mask = after.pop(_MASK, after[_GROUP])
    if len(after) == 3:
        return {**after, _GROUP: after[_GROUP] & mask}
    # The kernel does not read a list whose mask is empty.
    return {**after, _MASK: mask or after[_OTHERS]}

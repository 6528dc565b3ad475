"""Which of the host's uids and gids stand for those that a repo's containers use.

A repo has 65,536 ids of its own, for root and the accounts of images. Higher ones, such as a directory's, stay
themselves. A mount can translate once more, so that the files in it keep the owners that people expect.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .._base.ports import Ranges, covers, merged, without

BLOCK = 65536
# No account of the host may have an id from here up.
FIRST_SHIFTED = 2_100_000_000
# Many programs take an id for a signed number, so those of processes stay below this.
_FIRST_SPARE = 2**31
MOST_REPOS = (_FIRST_SPARE - FIRST_SHIFTED) // BLOCK
_SPARE_BLOCKS = 32749

# Images give their first accounts these, and so does a host.
_IMAGE_UIDS = (1000, 1001)
# `nobody` and its neighbours are left out.
_LAST_PERSON = 65531
_USERS_GID = 100


class Span(NamedTuple):
    """One line of a `uid_map`. For a mount, `inside` is on the disk."""

    inside: int
    outside: int
    length: int


class IdMap(NamedTuple):
    uids: tuple[Span, ...]
    gids: tuple[Span, ...]


@dataclass(frozen=True)
class RepoIds:
    # The host's id for the repo's root.
    root: int
    # Those in the repo's block that stay themselves.
    own_uids: Ranges = ()
    own_gids: Ranges = ()

    @property
    def serves_shares(self) -> bool:
        return bool(self.own_uids)

    def uid(self, inside: int) -> int:
        return self._outside(inside, self.own_uids)

    def gid(self, inside: int) -> int:
        return self._outside(inside, self.own_gids)

    def id_map(self) -> IdMap:
        """Return the map of the repo's namespace. A mount with the same map shows every owner as it is on the disk."""
        high = Span(BLOCK, BLOCK, FIRST_SHIFTED - BLOCK)
        return IdMap((*self._block(self.own_uids), high), (*self._block(self.own_gids), high))

    def home_map(self, owner: int, groups: Collection[int]) -> IdMap:
        """On the disk, every id but the member's own becomes a spare one, so no set-id file can lend another's."""

        def spans(own: Ranges, kept: Collection[int]) -> tuple[Span, ...]:
            others = self._block(own, [(each, each) for each in kept])
            return (
                *(Span(each, self._outside(each, own), 1) for each in sorted(kept)),
                *(span._replace(inside=spare_root(owner) + span.inside) for span in others),
            )

        return IdMap(spans(self.own_uids, [owner]), spans(self.own_gids, groups))

    def _outside(self, inside: int, own: Ranges) -> int:
        return inside if inside >= BLOCK or covers(own, inside) else self.root + inside

    def _block(self, own: Ranges, left_out: Iterable[tuple[int, int]] = ()) -> list[Span]:
        pieces = without(sorted((*own, *without([(0, BLOCK - 1)], own))), left_out)
        return [Span(low, self._outside(low, own), high - low + 1) for low, high in pieces]


def root_of(number: int) -> int:
    return FIRST_SHIFTED + BLOCK * number


def ids_of(number: int, members: Collection[int], serves_shares: bool) -> RepoIds:
    """A file server knows people by their own ids, and no mount can translate for it. So there they stay themselves.

    An account may signal any process that has its uid, so the images' usual ones stay only for members.
    """
    if not serves_shares:
        return RepoIds(root_of(number))
    low_members = ((uid, uid) for uid in members if 0 < uid <= max(_IMAGE_UIDS))
    uids = merged([*low_members, (max(_IMAGE_UIDS) + 1, _LAST_PERSON)])
    return RepoIds(root_of(number), uids, ((_USERS_GID, _USERS_GID), (min(_IMAGE_UIDS), _LAST_PERSON)))


def inside_id(outside: int) -> int:
    """Return what containers call an id of a daemon's data, whichever repo's block it was written with, or none."""
    return (outside - FIRST_SHIFTED) % BLOCK if FIRST_SHIFTED <= outside < _FIRST_SPARE else outside


def spare_root(owner: int) -> int:
    """Return the id under which a container's root writes in this member's home. No account has it."""
    return _FIRST_SPARE + BLOCK * (owner % _SPARE_BLOCKS)

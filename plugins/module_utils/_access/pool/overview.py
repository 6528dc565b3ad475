"""The pool as people see it: who holds which card until when, and who waits, in which order and why."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from datetime import datetime
from typing import Any

from ..._base.text import counted
from ..._base.times import format_time
from ..._base.wishes import QUEUE_LABEL
from ..._cards.catalog import overlap
from .claims import Book, Claim
from .limits import deadline, idle_deadline
from .offer import Pool
from .turns import latest_starts, next_turns

Record = dict[str, Any]


def overview(book: Book, pool: Pool, now: datetime) -> Record:
    """docs/reference/json.md documents the fields."""
    book = replace(book, unusable={**book.unusable, **pool.out_of_service})
    reasons, places = next_turns(book, pool, now).reasons, Counter[str]()
    pool, starts_by, waiting = replace(pool, traits=book.traits), latest_starts(book, pool, now), []
    for entry in book.waiting:
        places[entry.repo] += 1
        reason = reasons.get(entry.id, "its turn has come")
        waiting.append(
            {
                **_subject(entry),
                "place": places[entry.repo],
                "reason": reason,
                "starts_by": _time(starts_by.get(entry.id)),
            }
        )
    return {
        "devices": [_device(device, book, pool) for device in pool.offered],
        "shares": dict(pool.terms.shares),
        "cards_per_person": dict(pool.terms.per_person),
        "parts": pool.terms.parts,
        "max_seconds": pool.terms.max_seconds,
        "idle_seconds": pool.terms.idle_seconds,
        "claims": [claim_record(claim, pool) for claim in book.holding],
        "waiting": waiting,
    }


def claim_record(claim: Claim, pool: Pool) -> Record:
    return {
        **_subject(claim),
        "devices": list(claim.devices),
        "cards": sorted(claim.cards),
        "size": round(claim.size, 4),
        "state": "stopping" if claim.ending else claim.state,
        "since": _time(claim.since),
        "until": _time(deadline(claim, pool.terms)),
        "idle_since": _time(claim.idle_since),
        "idle_until": _time(idle_deadline(claim, pool.terms)),
        "reason": claim.ending or claim.error,
    }


def none_free(asked: Claim, reason: str, book: Book, pool: Pool) -> str:
    """Return the refusal of a container that cannot start now, and does not queue."""
    lines = [f"the pool has no card for {asked.wish.as_typed} now: {reason}."]
    for device in replace(pool, traits=book.traits).suitable(asked.repo, asked.wish):
        for claim in _holders(device, book, pool):
            end = deadline(claim, pool.terms)
            owner = f" ({claim.account})" if claim.account else ""
            lines.append(f"- {device} is held by {claim}{owner} {f'until {_time(end)}' if end else 'until it ends'}")
        if (
            not _holders(device, book, pool)
            and device in book.unusable
            and book.unusable[device].rstrip(".") not in reason
        ):
            lines.append(f"- {device} {book.unusable[device]}")
    waiting = f", which has {counted(len(book.waiting), 'container')}" if book.waiting else ""
    lines.append(f"To wait for your turn, add --label {QUEUE_LABEL}=true. `gpugate queue` shows the queue{waiting}.")
    return "\n".join(lines)


def _device(device: str, book: Book, pool: Pool) -> Record:
    holders, traits = [claim.id for claim in _holders(device, book, pool)], pool.traits_of(device)
    return {
        "device": device,
        "cards": sorted(pool.offered[device]),
        "model": traits.model or None,
        "memory_mib": traits.memory_mib,
        "lend_idle": device in pool.lent,
        "held_by": next(iter(holders), None),
        "holders": holders,
        "unusable": book.unusable.get(device),
    }


def _holders(device: str, book: Book, pool: Pool) -> list[Claim]:
    return [claim for claim in book.holding if overlap(pool.offered[device], claim.cards)]


def _subject(claim: Claim) -> Record:
    names = {"repo": claim.repo, "container": claim.container, "id": claim.id, "account": claim.account or None}
    return {
        **names,
        "asked": claim.wish.as_typed,
        "asked_at": _time(claim.asked_at),
        "part_mib": claim.wish.part_mib or None,
        "preemptible": claim.wish.preemptible,
    }


def _time(moment: datetime | None) -> str | None:
    return format_time(moment) if moment else None

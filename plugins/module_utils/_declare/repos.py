"""`gpugate_repos` and `gpugate_pool`, read by the table into values that the rest of the code can trust."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from .._base.cdi_names import kind_of
from .._base.codec import encode
from .._base.ports import spelt
from .._base.times import format_time
from . import values
from .findings import (
    GRANT_WISHES,
    LIMIT_WISHES,
    POOL_WISHES,
    REPO_WISHES,
    SHARE_WISHES,
    Findings,
    quoted,
    read_keys,
    strictly,
)
from .folders import HOME
from .grants import POOL, DeclaredGrant, Terms, double_booking
from .rows import filled, rows_of
from .values import device_name, repo_name
from .variables import PoolSettings, Repo

REPO_KEYS = tuple(dict.fromkeys(name.partition(".")[0] for name in rows_of(Repo)))
# The keys of a repo that have keys of their own.
_INNER_WISHES = {"limits": LIMIT_WISHES, "pool": SHARE_WISHES}
_GRANT_READERS = {
    "device": device_name,
    "exclusive": values.boolean,
    "until": values.end_time,
    "lent_by": repo_name,
    "from": values.end_time,
    "lend_idle": values.boolean,
}
_POOL = "gpugate_pool"


def place(index: int, name: str) -> str:
    return f"gpugate_repos[{index}] ({name})"


def read_repos(value: object) -> tuple[Repo, ...]:
    return tuple(strictly(lambda findings: gather_repos(value, findings)).values())


def gather_repos(value: object, findings: Findings) -> dict[str, Repo]:
    """Return what could be read of each repo, by its place in the declaration."""
    if not isinstance(value, (list, tuple)):
        findings.refuse(
            "gpugate_repos",
            f"expected a list whose entries start with `- name:`, but found {quoted(value)}. "
            "For no repos at all, write [].",
        )
        return {}
    repos = {}
    for index, typed in enumerate(value):
        name = typed.get("name") if isinstance(typed, Mapping) else None
        is_legible = isinstance(name, str) and name.strip().isprintable()
        where = place(index, str(name).strip()) if is_legible else f"gpugate_repos[{index}]"
        if (entry := read_keys(typed, where, REPO_KEYS, findings, REPO_WISHES)) is not None:
            repos[where] = _repo(entry, where, findings)
    _check_apart(repos, findings)
    _check_forks(repos, findings)
    return repos


def _repo(entry: Mapping[str, object], where: str, findings: Findings) -> Repo:
    if entry.get("name") in (None, ""):
        findings.refuse(where, "has no name. Add `name:`, and check the indentation of its lines.")
    typed, rows = dict(entry), rows_of(Repo)
    for outer, wishes in _INNER_WISHES.items():
        if entry.get(outer) is not None:
            keys = [name.partition(".")[2] for name in rows if name.startswith(f"{outer}.")]
            inner = read_keys(entry[outer], f"{where}.{outer}", keys, findings, wishes) or {}
            typed |= {f"{outer}.{key}": value for key, value in inner.items()}
    if entry.get("pool") == {} or typed.get("pool.cards", 0) in (None, ""):
        findings.refuse(f"{where}.pool.cards", "has no value. Say how many it may hold, like pool: {cards: 2}.")
    read = {name: row.gather(typed.get(name), findings, f"{where}.{name}") for name, row in rows.items()}

    for key in (key for key in ("read_only_paths", "writable_paths") if entry.get(key, "") is None):
        findings.warn(f"{where}.{key}", 'has no value. If you meant the members\' homes, write "~" in quotes.')
    # Who is in a group, only the host can tell.
    for account in () if read["groups"] else sorted(set(read["acts_for_others"]) - {*read["users"], "root"}):
        findings.refuse(
            f"{where}.acts_for_others", f"{quoted(account)} is no member. Add it to the repo's `users` too."
        )
    read_only, writable = set(read["read_only_paths"]), set(read["writable_paths"])
    for path in sorted(read_only & writable):
        findings.refuse(f"{where}.writable_paths", f"{path} is in read_only_paths too. Keep one of the two.")
    # A repo whose name is refused goes by its place, which is no other repo's name.
    name = read["name"] or where
    return filled(
        Repo,
        read,
        name=name,
        read_only_paths=tuple(sorted(read_only - {HOME})),
        writable_paths=tuple(sorted(writable - {HOME})),
        homes="rw" if HOME in writable else "ro" if HOME in read_only else None,
        grants=_grants(name, read["grants"], f"{where}.grants", findings),
    )


def as_declared(repo: Repo) -> dict[str, Any]:
    """Return the repo as a tidy declaration, which reads back as the same repo."""
    record: dict[str, Any] = {}
    for name, row in rows_of(Repo).items():
        outer, _dot, key = name.rpartition(".")
        (record.setdefault(outer, {}) if outer else record)[key] = encode(getattr(repo, row.field))
    record["ports"] = spelt(repo.ports) or None
    record["read_only_paths"] += [HOME] * (repo.homes == "ro")
    record["writable_paths"] += [HOME] * (repo.homes == "rw")
    record["grants"] = [
        {"device": grant.device, "exclusive": grant.exclusive}
        | ({"until": format_time(grant.until)} if grant.until else {})
        | ({"lent_by": grant.lent_by} if grant.lent_by else {})
        | ({"from": format_time(grant.start)} if grant.start else {})
        | ({"lend_idle": True} if grant.lend_idle else {})
        for grant in repo.grants
    ]
    return record


def _grants(repo: str, value: object, where: str, findings: Findings) -> tuple[DeclaredGrant, ...]:
    grants = findings.each(
        values.entries(value), where, lambda entry, at: strictly(lambda own: _grant(repo, entry, at, own))
    )
    by_key: dict[object, DeclaredGrant] = {}
    for device in dict.fromkeys(grant.device for grant in grants if by_key.setdefault(grant.key, grant) != grant):
        findings.refuse(
            where, f"{device} is there twice, on different terms. Keep one, or give each loan its own `from`."
        )
    return tuple(by_key.values())


def _grant(repo: str, value: object, where: str, findings: Findings) -> DeclaredGrant:
    if not isinstance(value, Mapping):
        return DeclaredGrant(repo, device_name(value, where))
    entry = read_keys(value, where, _GRANT_READERS, findings, GRANT_WISHES) or {}
    # The advice about an unknown key, such as `count`, already says how to name a card.
    if "device" not in entry and len(entry) == len(value):
        findings.refuse(where, "has no device. Add `device:`, and check the indentation of its lines.")
    read: dict[str, Any] = {}
    for key, term in entry.items():
        # A forgotten date would lend the card for ever.
        if term is None:
            findings.refuse(f"{where}.{key}", values.NO_VALUE)
        elif (meant := findings.attempt(_GRANT_READERS[key], term, f"{where}.{key}")) is not None:
            read["start" if key == "from" else key] = meant
    return _checked_loan(DeclaredGrant(repo, **{"device": "", **read}), entry.keys(), where, findings)


def _checked_loan(grant: DeclaredGrant, keys: Collection[str], where: str, findings: Findings) -> DeclaredGrant:
    """Return the grant, which is exclusive if it is such a loan. `keys` are those that were typed."""
    if grant.lend_idle and (grant.lent_by or not grant.exclusive):
        cure = "Remove it from this loan." if grant.lent_by else "Add `exclusive: true`, or remove it."
        findings.refuse(f"{where}.lend_idle", f"is for a card that the repo has reserved. {cure}")
    if "lent_by" not in keys:
        if "from" in keys:
            findings.refuse(
                f"{where}.from",
                "is for a loan of a reserved card. Add `lent_by`, or remove it: a grant starts with the run that "
                "records it.",
            )
        return grant
    if grant.lent_by == grant.owner:
        findings.refuse(f"{where}.lent_by", "names this repo itself. Put the loan under the borrower.")
    if "until" not in keys:
        findings.refuse(where, "a loan with `lent_by` needs an end. Add it, like until: 2027-01-04 09:00.")
    if "exclusive" in keys and not grant.exclusive:
        findings.refuse(f"{where}.exclusive", "a card that is lent is the borrower's alone. Remove this line.")
    if grant.start and grant.until and grant.start >= grant.until:
        findings.refuse(
            where, "`from` is not before `until`. A date with no time is the start of that day, so end a day later."
        )
    return replace(grant, exclusive=True)


def _check_apart(repos: Mapping[str, Repo], findings: Findings) -> None:
    first_places: dict[str, str] = {}
    for where, repo in repos.items():
        if first_places.setdefault(repo.name, where) != where:
            findings.refuse(where, f"is a duplicate of {first_places[repo.name]}. Merge the two, or rename one.")
    ranges = [(where, repo.name, each) for where, repo in repos.items() for each in repo.ports]
    for (first_place, first_name, first), (where, name, second) in itertools.combinations(ranges, 2):
        if name != first_name and first[0] <= second[1] and second[0] <= first[1]:
            findings.refuse(
                f"{where}.ports",
                f"{spelt([second])} overlaps {spelt([first])} of {first_place}. Give each repo a range of its own.",
            )


def _check_forks(repos: Mapping[str, Repo], findings: Findings) -> None:
    parents = {repo.name: repo.fork_of for repo in repos.values()}
    for where, repo in repos.items():
        ancestor = repo.fork_of
        for _generation in repos:
            if ancestor == repo.name:
                findings.refuse(f"{where}.fork_of", "leads back to this repo. Remove it.")
                # That cure opens the circle for the others in it too.
                parents[repo.name] = None
                break
            ancestor = parents.get(ancestor or "")


def check_names_apart(repos: Collection[Repo], now: datetime, findings: Findings) -> None:
    """Find the conflicts that show in the names alone. Only the host knows which other names share a card."""
    grants = [grant for repo in repos for grant in repo.grants if not grant.has_ended(now)]
    loans, grants = [g for g in grants if g.lent_by], [g for g in grants if not g.lent_by]
    for loan in loans:
        if not any(g.exclusive and g.owner == loan.lent_by for g in grants):
            findings.refuse(
                "gpugate_repos",
                f"{loan.owner} borrows {loan.device} from {loan.lent_by}, which is no repo that has reserved a card. "
                "Check `lent_by`, or give the owner's grant `exclusive: true`.",
            )
    for first, second in itertools.combinations(loans, 2):
        if first.device == second.device and (clash := double_booking(first, second, now)):
            findings.refuse("gpugate_repos", clash)
    for first, second in itertools.combinations(grants, 2):
        reserved, other = (first, second) if first.exclusive else (second, first)
        everything = reserved.device.partition("=")[0] + "=all"
        same_kind = other.device.partition("=")[0] + "=all" == everything
        overlap = reserved.device == other.device or (same_kind and everything in (reserved.device, other.device))
        if reserved.exclusive and reserved.owner != other.owner and overlap:
            findings.refuse(
                "gpugate_repos",
                f"{reserved.owner} has {reserved.device} exclusively, so {other.owner} cannot have {other.device}. "
                "Remove one of the two grants, or drop `exclusive`. To lend the card, add `lent_by` and `until`.",
            )


@dataclass(frozen=True)
class DeclaredPool(PoolSettings):
    @property
    def grants(self) -> tuple[DeclaredGrant, ...]:
        return tuple(DeclaredGrant(POOL, device, exclusive=True) for device in self.devices)

    def terms(self, repos: Collection[Repo]) -> Terms:
        shares = {repo.name: repo.pool_cards for repo in repos if repo.pool_cards}
        caps = {repo.name: repo.cards_per_person for repo in repos if repo.pool_cards and repo.cards_per_person}
        return Terms(shares, self.max_seconds, self.idle_seconds, caps, self.parts) if self.devices else Terms()


def read_pool(value: object) -> DeclaredPool:
    return strictly(lambda findings: gather_pool(value, findings))


def gather_pool(value: object, findings: Findings) -> DeclaredPool:
    if value in (None, "", {}):
        return DeclaredPool()
    entry = read_keys(value, _POOL, rows_of(PoolSettings), findings, POOL_WISHES)
    if entry is None:
        return DeclaredPool()
    # A forgotten list would take every card out of the pool.
    if entry.get("devices") is None and isinstance(value, Mapping) and len(entry) == len(value):
        findings.refuse(_POOL, "has no devices. List its cards, like devices: [nvidia.com/gpu=2], or write [].")
    read = {
        name: row.gather(entry.get(name), findings, f"{_POOL}.{name}") for name, row in rows_of(PoolSettings).items()
    }
    return filled(DeclaredPool, read)


def check_pool(pool: DeclaredPool, repos: Mapping[str, Repo], now: datetime, findings: Findings) -> None:
    """Find what shows in the names alone. Only the host knows which other names share a card."""
    for where, repo in repos.items():
        for grant in (grant for grant in repo.grants if not grant.has_ended(now)):
            if same := [device for device in pool.devices if grant.device in (device, f"{kind_of(device)}=all")]:
                findings.refuse(
                    f"{where}.grants",
                    f"{grant.device} cannot be granted, since {same[0]} is in {_POOL}. Take it out of one of the two.",
                )
        if repo.pool_cards and not (pool.devices or findings.mistakes):
            findings.warn(f"{where}.pool", f"this host has no cards in {_POOL}, so the share gives nothing.")
    if pool.devices and not (findings.mistakes or any(repo.pool_cards for repo in repos.values())):
        findings.warn(_POOL, "no repo may take its cards. Give a repo a share, like pool: {cards: 1}.")


def warn_of_ended_loans(repos: Mapping[str, Repo], now: datetime, findings: Findings) -> None:
    for where, repo in repos.items():
        for grant in repo.grants:
            if grant.until and grant.has_ended(now):
                findings.warn(
                    f"{where}.grants",
                    f"the loan of {grant.device} ended at {format_time(grant.until)}, so it grants nothing. "
                    "Remove it, or give it a later `until`.",
                )

"""`gpugate_repos`, `gpugate_pool` and the drains, read into values that the rest of the code can trust."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

from .._base.cdi_names import is_valid_name, kind_of, wish_of
from .._base.ports import Ranges
from .._base.times import DURATION_ADVICE, format_time, read_duration
from . import values
from .findings import GRANT_WISHES, LIMIT_WISHES, POOL_WISHES, REPO_WISHES, SHARE_WISHES, Findings, read_keys, strictly
from .folders import HOME, gather_folders
from .grants import EVERY_CARD, POOL, DeclaredGrant, Terms
from .values import DeclarationError, end_time


def checked_loan(grant: DeclaredGrant, keys: Collection[str], where: str, findings: Findings) -> DeclaredGrant:
    """Return the grant, which is exclusive if it is such a loan. `keys` are those that were typed."""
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


T = TypeVar("T")

REPO_KEYS = (
    *("name", "users", "groups", "ports", "read_only_paths", "writable_paths", "limits", "grants", "fork_of"),
    *("stock_flags", "docker_socket", "pool"),
)
_LIMIT_KEYS = ("memory", "cpus", "pids", "disk")
_GRANT_KEYS = ("device", "exclusive", "until", "lent_by", "from")
# Short enough for the group gpugate-NAME, and with no dot, which stands for a dash in the name of its slice.
_REPO_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,23}")


@dataclass(frozen=True)
class RepoSettings:
    ports: Ranges = ()
    read_only_paths: tuple[str, ...] = ()
    writable_paths: tuple[str, ...] = ()
    # How each member may bind their own home: "ro" or "rw". The two lists of paths hold no `~`.
    homes: str | None = None
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    memory_bytes: int | None = None
    cpus: float | None = None
    pids: int | None = None
    disk_bytes: int | None = None
    docker_socket: bool = False


@dataclass(frozen=True)
class _Named:
    name: str


@dataclass(frozen=True)
class Repo(RepoSettings, _Named):
    grants: tuple[DeclaredGrant, ...] = ()
    fork_of: str | None = None
    # None follows gpugate_stock_flags.
    stock_flags: str | None = None
    # How many of the pool's cards it may hold at once.
    pool_cards: int = 0

    def to_record(self) -> dict[str, Any]:
        """Return the repo as a tidy declaration, which reads back as the same repo."""
        writable = [*self.writable_paths, *[HOME] * (self.homes == "rw")]
        return {
            "name": self.name,
            "users": list(self.users),
            "ports": ", ".join("{}-{}".format(*each) for each in self.ports) or None,
            "read_only_paths": [*self.read_only_paths, *[HOME] * (self.homes == "ro")],
            **({"writable_paths": writable} if writable else {}),
            **({"groups": list(self.groups)} if self.groups else {}),
            "limits": {"memory": self.memory_bytes, "cpus": self.cpus}
            | {key: value for key, value in (("pids", self.pids), ("disk", self.disk_bytes)) if value},
            "grants": [
                {"device": grant.device, "exclusive": grant.exclusive}
                | ({"until": format_time(grant.until)} if grant.until else {})
                | ({"lent_by": grant.lent_by} if grant.lent_by else {})
                | ({"from": format_time(grant.start)} if grant.start else {})
                for grant in self.grants
            ],
            "fork_of": self.fork_of,
            **({"stock_flags": self.stock_flags} if self.stock_flags else {}),
            **({"docker_socket": True} if self.docker_socket else {}),
            **({"pool": {"cards": self.pool_cards}} if self.pool_cards else {}),
        }


def place(index: int, name: str) -> str:
    return f"gpugate_repos[{index}] ({name})"


def read_repos(value: object) -> tuple[Repo, ...]:
    return tuple(strictly(lambda findings: gather_repos(value, findings)).values())


def gather_repos(value: object, findings: Findings) -> dict[str, Repo]:
    """Return what could be read of each repo, by its place in the declaration."""
    if not isinstance(value, (list, tuple)):
        findings.refuse(
            "gpugate_repos",
            f"expected a list whose entries start with `- name:`, but found {value!r}. For no repos at all, write [].",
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


def repo_name(value: object, where: str) -> str:
    name = values.text(value, where)
    if not _REPO_NAME.fullmatch(name):
        raise DeclarationError(
            where,
            f"{name!r} is not a safe repo name. "
            "Use up to 24 lower-case letters, digits, dashes and underscores, starting with a letter or digit.",
        )
    return name


def device_name(value: object, where: str) -> str:
    name = str(value).strip()
    if not is_valid_name(name):
        raise DeclarationError(
            where,
            f"{value!r} is not a CDI device name. Write one name for each entry, as vendor/class=device, "
            "like nvidia.com/gpu=0. `gpugate list` on the host shows them all.",
        )
    return name


def _repo(entry: Mapping[str, object], where: str, findings: Findings) -> Repo:
    if entry.get("name") is None:
        findings.refuse(where, "has no name. Add `name:`, and check the indentation of its lines.")
    # A repo whose name is refused goes by its place, which is no other repo's name.
    name = _optional(entry, "name", where, repo_name, findings) or where
    users = findings.each(entry.get("users"), f"{where}.users", _user)
    ports = _optional(entry, "ports", where, values.port_ranges, findings) or ()
    groups = findings.each(entry.get("groups"), f"{where}.groups", _group)
    read_only, writable, homes = gather_folders(entry, where, findings)
    limits: Mapping[str, object] = {}
    if entry.get("limits") is not None:
        limits = read_keys(entry["limits"], f"{where}.limits", _LIMIT_KEYS, findings, LIMIT_WISHES) or {}
    return Repo(
        name=name,
        users=tuple(sorted(set(users))),
        ports=ports,
        groups=tuple(sorted(set(groups))),
        read_only_paths=read_only,
        writable_paths=writable,
        homes=homes,
        memory_bytes=_optional(limits, "memory", f"{where}.limits", values.memory_bytes, findings),
        cpus=_optional(limits, "cpus", f"{where}.limits", values.cpu_count, findings),
        pids=_optional(limits, "pids", f"{where}.limits", values.process_count, findings),
        disk_bytes=_optional(limits, "disk", f"{where}.limits", values.disk_bytes, findings),
        grants=_grants(name, entry.get("grants"), f"{where}.grants", findings),
        fork_of=_optional(entry, "fork_of", where, repo_name, findings),
        stock_flags=_optional(entry, "stock_flags", where, values.stock_flags, findings),
        docker_socket=bool(_optional(entry, "docker_socket", where, values.boolean, findings)),
        pool_cards=_share(entry.get("pool"), f"{where}.pool", findings),
    )


def _share(value: object, where: str, findings: Findings) -> int:
    entry = None if value is None else read_keys(value, where, ("cards",), findings, SHARE_WISHES)
    if entry is None or (isinstance(value, Mapping) and len(entry) < len(value)):
        return 0
    return findings.attempt(values.whole_number, entry.get("cards"), f"{where}.cards", 0, 1000) or 0


def _optional(
    entry: Mapping[str, object], key: str, where: str, read: Callable[[object, str], T], findings: Findings
) -> T | None:
    return None if entry.get(key) is None else findings.attempt(read, entry[key], f"{where}.{key}")


def _user(value: object, where: str) -> str:
    user = values.text(value, where)
    if re.search(r"[\s,:]|^-", user):
        raise DeclarationError(where, f"{user!r} is not one account name. List several like [alice, bob].")
    return user


def _group(value: object, where: str) -> str:
    # A directory's groups may have spaces in their names.
    group = values.text(value, where)
    if re.search(r"[,:]|^[-%@]", group):
        raise DeclarationError(where, f"{group!r} is not one group's name. List several like [ml-vision, interns].")
    if group.startswith("gpugate-"):
        raise DeclarationError(where, f"gpugate itself fills {group}. List that repo's `users` and `groups` here.")
    return group


def _grants(repo: str, value: object, where: str, findings: Findings) -> tuple[DeclaredGrant, ...]:
    by_device: dict[str, DeclaredGrant] = {}
    grants = findings.each(value, where, lambda entry, at: strictly(lambda own: _grant(repo, entry, at, own)))
    for device in dict.fromkeys(grant.device for grant in grants if by_device.setdefault(grant.device, grant) != grant):
        findings.refuse(where, f"{device} is there twice, on different terms. Keep one.")
    return tuple(by_device.values())


def _grant(repo: str, value: object, where: str, findings: Findings) -> DeclaredGrant:
    if not isinstance(value, Mapping):
        return DeclaredGrant(repo, device_name(value, where))
    entry = read_keys(value, where, _GRANT_KEYS, findings, GRANT_WISHES) or {}
    # The advice about an unknown key, such as `count`, already says how to name a card.
    if "device" not in entry and len(entry) == len(value):
        findings.refuse(where, "has no device. Add `device:`, and check the indentation of its lines.")
    # A forgotten date would lend the card for ever.
    for key in (key for key, term in entry.items() if term is None):
        findings.refuse(f"{where}.{key}", "has no value. Give it one, or remove the line.")
    grant = DeclaredGrant(
        repo,
        _optional(entry, "device", where, device_name, findings) or "",
        exclusive=bool(_optional(entry, "exclusive", where, values.boolean, findings)),
        until=_optional(entry, "until", where, end_time, findings),
        lent_by=_optional(entry, "lent_by", where, repo_name, findings) or "",
        start=_optional(entry, "from", where, end_time, findings),
    )
    return checked_loan(grant, entry.keys(), where, findings)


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
                "{}-{} overlaps {}-{} of {}. Give each repo a range of its own.".format(*second, *first, first_place),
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


_WHERE = "gpugate_pool"
_LIMITS = ("max_time", "idle_time")


@dataclass(frozen=True)
class DeclaredPool:
    devices: tuple[str, ...] = ()
    max_seconds: int | None = None
    idle_seconds: int | None = None

    @property
    def grants(self) -> tuple[DeclaredGrant, ...]:
        return tuple(DeclaredGrant(POOL, device, exclusive=True) for device in self.devices)

    def terms(self, repos: Collection[Repo]) -> Terms:
        shares = {repo.name: repo.pool_cards for repo in repos if repo.pool_cards}
        return Terms(shares, self.max_seconds, self.idle_seconds) if self.devices else Terms()


def read_pool(value: object) -> DeclaredPool:
    return strictly(lambda findings: gather_pool(value, findings))


def gather_pool(value: object, findings: Findings) -> DeclaredPool:
    if value in (None, "", {}):
        return DeclaredPool()
    entry = read_keys(value, _WHERE, ("devices", *_LIMITS), findings, POOL_WISHES)
    if entry is None:
        return DeclaredPool()
    # A forgotten list would take every card out of the pool.
    if entry.get("devices") is None and isinstance(value, Mapping) and len(entry) == len(value):
        findings.refuse(_WHERE, "has no devices. List its cards, like devices: [nvidia.com/gpu=2], or write [].")
    devices = findings.each(entry.get("devices"), f"{_WHERE}.devices", _device)
    limits = (None if entry.get(k) is None else findings.attempt(_time, entry[k], f"{_WHERE}.{k}") for k in _LIMITS)
    return DeclaredPool(tuple(dict.fromkeys(devices)), *limits)


def check_pool(pool: DeclaredPool, repos: Mapping[str, Repo], now: datetime, findings: Findings) -> None:
    """Find what shows in the names alone. Only the host knows which other names share a card."""
    for where, repo in repos.items():
        for grant in (grant for grant in repo.grants if not grant.has_ended(now)):
            if same := [device for device in pool.devices if grant.device in (device, f"{kind_of(device)}=all")]:
                findings.refuse(
                    f"{where}.grants",
                    f"{grant.device} cannot be granted, since {same[0]} is in {_WHERE}. Take it out of one of the two.",
                )
        if repo.pool_cards and not (pool.devices or findings.mistakes):
            findings.warn(f"{where}.pool", f"this host has no cards in {_WHERE}, so the share gives nothing.")
    if pool.devices and not (findings.mistakes or any(repo.pool_cards for repo in repos.values())):
        findings.warn(_WHERE, "no repo may take its cards. Give a repo a share, like pool: {cards: 1}.")


def _device(value: object, where: str) -> str:
    name = device_name(value, where)
    if wish_of(name):
        raise values.DeclarationError(where, f"{name} is what a member asks for. Name a card, like nvidia.com/gpu=2.")
    return name


def _time(value: object, where: str) -> int:
    if seconds := read_duration(str(value)):
        return seconds
    raise values.DeclarationError(where, f"{value!r} is not a length of time. {DURATION_ADVICE}")


def drain(value: object, where: str = "gpugate_drain") -> tuple[str, ...]:
    """Read CDI names, or `all`. `-e` gives a list as one text."""
    if str(value).strip().lower() in ("none", "false", "no", "[]"):
        return ()
    listed = value.strip().strip("[]").replace(",", " ").split() if isinstance(value, str) else value
    names = set(values.each(listed, where, _drained_name))
    return (EVERY_CARD,) if EVERY_CARD in names else tuple(sorted(names))


def on_unhealthy(value: object, where: str = "gpugate_on_unhealthy") -> str:
    return values.choice(value, where, ("report", "cordon"))


def _drained_name(value: object, where: str) -> str:
    if value is True:
        raise values.DeclarationError(where, "does not say what to drain. Write `all`, or names like nvidia.com/gpu=3.")
    return EVERY_CARD if str(value).strip().lower() == EVERY_CARD else device_name(value, where)

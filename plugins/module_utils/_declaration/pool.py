"""`gpugate_pool`, and a repo's `pool`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from .._common.durations import DURATION_ADVICE, read_duration
from .._grants.grant import POOL, Grant
from .._grants.pool.names import kind_of, wish_of
from .._grants.pool.terms import Terms
from . import values
from .findings import Findings, strictly
from .keys import POOL_WISHES, read_keys
from .repos import Repo, device_name

_WHERE = "gpugate_pool"
_LIMITS = ("max_time", "idle_time")


@dataclass(frozen=True)
class DeclaredPool:
    devices: tuple[str, ...] = ()
    max_seconds: int | None = None
    idle_seconds: int | None = None

    @property
    def grants(self) -> tuple[Grant, ...]:
        return tuple(Grant(POOL, device, exclusive=True) for device in self.devices)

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

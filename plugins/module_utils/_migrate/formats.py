"""What releases 1.0.1 and 1.1.0 stored, read into today's values. This changes nothing.

The audit log, usage, history, health, members, a driver upgrade and the repos' data have the same form today. The
inventory, the units and the settings of gates and daemons are made anew by the run that migrates.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from .._access.grants import Grant, less_what_is_lent
from .._access.ledger import Ledger
from .._access.pool.claims import Book, claims_path, read_book
from .._base import paths
from .._base.codec import decode, encode
from .._base.errors import GpugateError
from .._base.files import read_text
from .._declare.grants import POOL, Terms
from .._declare.stored import HostConfig, RepoConfig, read_host_config
from .stamp import TOMBSTONE

T = TypeVar("T")
Document = dict[str, Any]

_LOANS, _TERMS, _MAINTENANCE = "loans.json", "pool.json", "maintenance.json"
_BY_GRANTS_YML = "Restore it, or move it aside and run playbooks/grants.yml of the host's own release."
_BY_SITE_YML = "Restore it, or remove it and run site.yml of the host's own release."
_QUEUE_CURE = "Restore it, or move it aside and start the queued containers again after the upgrade."
_TERMS_KEYS = ("shares", "max_seconds", "idle_seconds")
_LIMITS = {"memory": "memory_bytes", "cpus": "cpus", "pids": "pids", "disk": "disk_bytes"}


def merged_files() -> list[Path]:
    """Return those that the ledger replaces, besides the grants."""
    return [paths.STATE_DIR / name for name in (_LOANS, _TERMS, _MAINTENANCE)]


def former_config() -> HostConfig | None:
    """Each of these returns None where there is nothing to convert, as after an interrupted run."""
    if not paths.HOST_CONFIG.exists() and any(paths.repo_config_dir("").glob("*/gate.json")):
        raise _damage(paths.HOST_CONFIG, "is missing", _BY_SITE_YML)
    return _read(paths.HOST_CONFIG, _config, _BY_SITE_YML, read_host_config)


def former_book() -> Book | None:
    return _read(claims_path(paths.LEDGER), _book, _QUEUE_CURE, read_book)


def former_ledger() -> Ledger | None:
    if read_text(paths.FORMER_GRANTS) == TOMBSTONE:
        return None
    return _read(paths.FORMER_GRANTS, _ledger, _BY_GRANTS_YML)


def _read(
    path: Path, convert: Callable[[Document], T], cure: str, read_converted: Callable[[Path], object] | None = None
) -> T | None:
    text = read_text(path)
    if text is None:
        return None
    try:
        document = json.loads(text)
        version = document.pop("format")
        if version == 1:
            return convert(document)
        if not read_converted:
            raise ValueError(f"it has format {version!r:.20}")
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise _damage(path, f"is unreadable ({type(error).__name__}: {error})", cure) from error
    read_converted(path)
    return None


def _damage(path: Path, fault: str, cure: str) -> GpugateError:
    return GpugateError(f"{path} {fault}, so the host stays on release 1.x. Nothing was changed. {cure}")


def _over(blank: T, fields: Document) -> T:
    """Check the types of what 1.x stored, and take from `blank` what it did not."""
    return decode(type(blank), {**encode(blank), **fields})


def _config(host: Document) -> HostConfig:
    kept = ("data_root", "inventory_path", "network", "dns", "host_ports", "metrics_file")
    repos = {name: encode(_repo(**repo)) for name, repo in host["repos"].items()}
    fields = {key: host[key] for key in kept}
    return _over(HostConfig(), {**fields, "shared_ports": host.get("shared_ports", []), "repos": repos})


def _repo(number: int, ports: Any, more_ports: Any = (), limits: Any = (), **others: Any) -> RepoConfig:
    renamed = {_LIMITS[name]: value for name, value in dict(limits).items()}
    return _over(RepoConfig(number), {**others, **renamed, "ports": [ports, *more_ports] if ports else []})


def _book(book: Document) -> Book:
    return _over(Book(), {key: book[key] for key in ("claims", "used", "used_at", "unusable", "left", "unlogged")})


def _ledger(store: Document) -> Ledger:
    loans_file, terms_file, maintenance_file = merged_files()
    serial = max((entry["serial"] for entry in store["last_entries"]), default=0)

    def loans(document: Document) -> list[Grant]:
        # This file was written just before the grants, so it has the loans both before and after its change.
        return list(map(_grant, document["loans" if serial >= document["serial"] else "earlier"]))

    grants = [*map(_grant, store["grants"]), *(_read(loans_file, loans, _BY_GRANTS_YML) or ())]
    terms = _read(
        terms_file, lambda document: _over(Terms(), {key: document[key] for key in _TERMS_KEYS}), _BY_GRANTS_YML
    )
    if terms is None and any(grant.owner == POOL for grant in grants):
        raise _damage(terms_file, "is missing", _BY_GRANTS_YML)
    fields = {key: store[key] for key in ("on_revoke", "grace_seconds", "platform", "last_entries")}
    return _over(
        _read(maintenance_file, _with_drains, _BY_GRANTS_YML) or Ledger(),
        {**fields, "grants": encode(less_what_is_lent(grants)), "pool": encode(terms or Terms())},
    )


def _with_drains(maintenance: Document) -> Ledger:
    return _over(Ledger(), {"drains": maintenance["drain"], "on_unhealthy": maintenance["on_unhealthy"]})


def _grant(record: Document) -> Grant:
    owner = POOL if record["repo"] == str(POOL) else record["repo"]
    fields = {key: record[key] for key in ("exclusive", "until", "cards", "state", "reason")}
    loan = {"lent_by": record.get("lent_by", ""), "start": record.get("from")}
    return _over(Grant(owner, record["device"]), {**fields, **loan})

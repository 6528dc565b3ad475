"""A repo's gate.json, and who may use the gate at all."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._base.ports import Ranges, ports_of, read_ranges, stored_ports
from .refusal import Refusal

FORMAT = 1


@dataclass(frozen=True)
class Settings:
    repo: str
    engine_socket: str
    workspace: str
    read_only_paths: tuple[str, ...]
    ports: Ranges
    loopback_address: str
    cuda_check: str
    grants_path: Path
    inventory_path: Path
    counters_path: Path
    # Where the workspace was when some of the containers were made. Their volumes lead to the present one.
    former_workspaces: tuple[str, ...] = ()
    # Whether stock spellings, such as --gpus, are translated and not refused.
    translates: bool = False
    docker_socket: bool = False
    shared_ports: Ranges = ()
    others_ports: Ranges = ()
    writable_paths: tuple[str, ...] = ()
    # How each member may bind their own home: "ro" or "rw".
    homes: str | None = None
    # True too while containers may be left from a time when they could.
    guards_homes: bool = False
    # What `uids` were found from.
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    # Not stored here: they come from the repo's members.json.
    uids: frozenset[int] = frozenset()

    def to_document(self) -> dict[str, Any]:
        plain = {key: str(value) if isinstance(value, Path) else value for key, value in vars(self).items()}
        del plain["uids"]
        return {**plain, **stored_ports(self.ports), "format": FORMAT}


def parse_settings(document: Any) -> Settings:
    """Raise ValueError unless the whole document is understood."""
    try:
        if document["format"] != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        if document["cuda_check"] not in ("off", "warn", "refuse"):
            raise ValueError("cuda_check is not off, warn or refuse")
        return Settings(
            repo=_typed(document["repo"], str),
            engine_socket=_absolute(document["engine_socket"]),
            workspace=_absolute(document["workspace"]),
            read_only_paths=tuple(_absolute(path) for path in _typed(document["read_only_paths"], list)),
            ports=ports_of(document),
            loopback_address=_typed(document["loopback_address"], str),
            cuda_check=document["cuda_check"],
            grants_path=Path(_absolute(document["grants_path"])),
            inventory_path=Path(_absolute(document["inventory_path"])),
            counters_path=Path(_absolute(document["counters_path"])),
            former_workspaces=tuple(map(_absolute, _typed(document.get("former_workspaces", []), list))),
            translates=_typed(document.get("translates", False), bool),
            docker_socket=_typed(document.get("docker_socket", False), bool),
            shared_ports=read_ranges(document.get("shared_ports", ())),
            others_ports=read_ranges(document.get("others_ports", ())),
            writable_paths=tuple(map(_absolute, _typed(document.get("writable_paths", []), list))),
            homes=document.get("homes") and _typed(document["homes"], str),
            guards_homes=_typed(document.get("guards_homes", False), bool),
            users=tuple(_typed(name, str) for name in _typed(document.get("users", []), list)),
            groups=tuple(_typed(name, str) for name in _typed(document.get("groups", []), list)),
        )
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from None
    except TypeError:
        raise ValueError("a value has the wrong type") from None


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:  # pylint: disable=unidiomatic-typecheck  # a bool is no int
        raise TypeError
    return value


def _absolute(value: Any) -> str:
    path: str = _typed(value, str)
    if not path.startswith("/"):
        raise ValueError(f"{path!r} is not an absolute path")
    return posixpath.normpath(path)


def is_member(uid: int, settings: Settings) -> bool:
    # A login keeps its groups after the account has left them, so the socket's mode is not enough.
    return uid == 0 or uid in settings.uids


def require_member(uid: int, settings: Settings) -> None:
    if not is_member(uid, settings):
        groups = f", or to the group {' or '.join(settings.groups)}" if settings.groups else ""
        raise Refusal(
            f"uid {uid} is not a member of repo {settings.repo}. Ask the operator to add you to its `users`{groups}."
        )

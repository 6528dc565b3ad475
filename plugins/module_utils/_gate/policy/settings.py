"""A repo's gate.json, and who may use the gate at all."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..._base.codec import Codec
from ..._base.ports import Ranges
from ..._declare.variables import HostSettings, RepoSettings
from .refusal import Refusal


@dataclass(frozen=True)
class _Surroundings:
    repo: str
    engine_socket: str
    workspace: str
    loopback_address: str
    ledger_path: Path
    counters_path: Path
    others_ports: Ranges
    # Where the workspace was when some of the containers were made. Their volumes lead to the present one.
    former_workspaces: tuple[str, ...]
    # Whether members may bind their homes, or containers may be left from a time when they could.
    guards_homes: bool


@dataclass(frozen=True)
class GateFile(RepoSettings, HostSettings, _Surroundings):
    """One repo's part of the declaration. A gate has it in a file of its own, so it sees no other repo's."""

    def __post_init__(self) -> None:
        for path in (self.workspace, *self.former_workspaces, *self.read_only_paths, *self.writable_paths):
            if not path.startswith("/"):
                raise ValueError(f"{path!r} is not an absolute path")


GATE_FILE = Codec(GateFile, 2, "Run site.yml.")


@dataclass(frozen=True)
class Settings(GateFile):
    # From the repo's members.json.
    uids: frozenset[int] = frozenset()

    @property
    def translates(self) -> bool:
        """Whether stock spellings, such as --gpus, are translated and not refused."""
        return self.stock_flags == "translate"


def is_member(uid: int, settings: Settings) -> bool:
    # A login keeps its groups after the account has left them, so the socket's mode is not enough.
    return uid == 0 or uid in settings.uids


def require_member(uid: int, settings: Settings) -> None:
    if not is_member(uid, settings):
        groups = f", or to the group {' or '.join(settings.groups)}" if settings.groups else ""
        raise Refusal(
            f"uid {uid} is not a member of repo {settings.repo}. Ask the operator to add you to its `users`{groups}."
        )

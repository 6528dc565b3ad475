"""Putting written files into service.

A repo's containers run on through its daemon's restart, but attached sessions and builds are cut.

The host records a digest of what is in service. Unlike a handler, that survives an interrupted run.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec
from .._base.files import HEADER, locked_unless, make_directory, to_json
from .._declare.stored import HostConfig
from .._system import systemd, unit_names
from .._system.engine.files import has_services
from .._system.reload_guard import reload_systemd
from .daemon import restart_basis
from .units import wanted_units
from .upgrades import describe_wait, pending_upgrade

# Written even where needrestart is not installed, since it may be later.
NEEDRESTART_FILE = paths.NEEDRESTART_FILE
NEEDRESTART_TEXT = rf"""{HEADER}
# Restarting a view ends its repo's containers. Restarting a gate or a daemon ends the interactive ones.
$nrconf{{override_rc}}{{qr(^gpugate-(view|gate|engine)\@)}} = 0;
"""

BOOT_LINK = paths.UNIT_DIR / "multi-user.target.wants" / unit_names.TARGET
_UNIT_FILES = "unit files"


@dataclass(frozen=True)
class _InService:
    # By unit, of all that it must restart for.
    digests: Mapping[str, str]


_IN_SERVICE = Codec(_InService, 1, "Remove it and run again.")


def exclusively(check_mode: bool) -> AbstractContextManager[None]:
    return locked_unless(check_mode, paths.REPOS_LOCK)


class Rollout:
    def __init__(
        self,
        config: HostConfig,
        unit_files: Mapping[str, str],
        daemon_files: Mapping[str, str],
    ) -> None:
        self._config = config
        self._applied = (_IN_SERVICE.read(paths.IN_SERVICE) or _InService({})).digests
        gate = _file_digest(paths.GATE_PROGRAM)
        self._wanted = {
            _UNIT_FILES: _digest(to_json(unit_files)),
            unit_names.WARDEN: _digest(_file_digest(paths.AGENT_PROGRAM) + unit_files[unit_names.WARDEN]),
            **{unit_names.gate(repo): gate for repo in config.repos},
            **{unit_names.engine(repo): _digest(restart_basis(text)) for repo, text in daemon_files.items()},
        }

    @property
    def needs_reload(self) -> bool:
        return self._is_stale(_UNIT_FILES)

    def carry_out(self, reload: bool, allow_reload: bool, changes: Changes) -> None:
        if not BOOT_LINK.is_symlink():
            changes.do("start at boot", _link_for_boot)
        if reload:
            changes.do("reload systemd", reload_systemd, allow_reload)
        running = systemd.running_units("gpugate*")
        stale = [unit for unit in sorted(running) if unit in self._wanted and self._is_stale(unit)]
        gates = [unit for unit in stale if unit in map(unit_names.gate, self._config.repos)]
        stale += self._upgraded_daemons(running.difference(stale), changes)
        # A gate hands over to its successor, and a daemon leaves its containers running.
        steps = {
            "reload": gates,
            "restart": [unit for unit in stale if unit not in gates],
            "start": [unit for unit in (*wanted_units(self._config), unit_names.TARGET) if unit not in running],
        }
        for verb, units in steps.items():
            if units:
                changes.do(f"{verb} {' '.join(units)}", systemd.act, verb, units)
        # Not waited for: a repo whose old data cannot be opened must not fail the run.
        if waking := [unit for unit in self._returning_daemons() if unit not in running]:
            changes.do(f"start {' '.join(waking)}", systemd.systemctl, "start", "--no-block", "--", *waking)
        changes.write(paths.IN_SERVICE, _IN_SERVICE.text(_InService(self._wanted)), 0o600)

    def _upgraded_daemons(self, running: Collection[str], changes: Changes) -> list[str]:
        due = []
        for repo in self._config.repos:
            if unit_names.engine(repo) in running and (upgrade := pending_upgrade(repo)):
                if upgrade.obstacle:
                    changes.warnings.append(describe_wait(repo, upgrade.obstacle))
                else:
                    due.append(unit_names.engine(repo))
        return due

    def _returning_daemons(self) -> list[str]:
        """A repo that is declared again may have containers with a restart policy, which only its daemon honours."""
        new = (repo for repo in self._config.repos if unit_names.engine(repo) not in self._applied)
        return [unit_names.engine(repo) for repo in new if has_services(self._config.engine_data(repo))]

    def _is_stale(self, key: str) -> bool:
        return bool(self._applied.get(key) != self._wanted[key])


def _link_for_boot() -> None:
    # `systemctl enable` would reload systemd on its own.
    make_directory(BOOT_LINK.parent)
    BOOT_LINK.symlink_to(paths.UNIT_DIR / unit_names.TARGET)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else ""

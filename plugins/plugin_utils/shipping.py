"""Putting a file on a host, with no module call where it is there already."""

from __future__ import annotations

import hashlib
import shlex
import stat
import tempfile
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

_FILE_MODE, _FOLDER_MODE = 0o644, 0o755


class ShippingAction(ActionBase):  # type: ignore[misc,unused-ignore]
    def ship(self, path: Path, content: bytes, task_vars: dict[str, Any] | None) -> dict[str, Any]:
        """Make `path` and its folder root's, and readable by all. The result is that of `copy`."""
        if self._is_in_place(path, content):
            return _unchanged(path, content)
        folder = self._execute_module(
            "ansible.legacy.file",
            {"path": str(path.parent), "state": "directory", **_roots(_FOLDER_MODE)},
            task_vars=task_vars,
        )
        if folder.get("failed"):
            return dict(folder)
        copied = self._copy(path, content, task_vars)
        # `copy` heads the new content with the name of its source, which is a temporary file.
        diffs = [{**diff, "after_header": str(path)} for diff in _diffs(copied)]
        return {**copied, "changed": folder["changed"] or copied.get("changed", False), "diff": _diffs(folder) + diffs}

    def _is_in_place(self, path: Path, content: bytes) -> bool:
        """Ask the host's shell, since `file` and `copy` take three module calls to find nothing to do.

        Any answer but yes leaves the decision to them.
        """
        digest = f"{hashlib.sha256(content).hexdigest()}  {path}"
        checks = (
            _is_roots(path.parent, stat.S_IFDIR | _FOLDER_MODE),
            _is_roots(path, stat.S_IFREG | _FILE_MODE),
            f"echo {shlex.quote(digest)} | sha256sum --check --status",
        )
        return bool(self._low_level_execute_command(" && ".join(checks))["rc"] == 0)

    def _copy(self, path: Path, content: bytes, task_vars: dict[str, Any] | None) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, path.name)
            source.write_bytes(content)
            task = self._task.copy()
            task.args = {"src": str(source), "dest": f"{path.parent}/", **_roots(_FILE_MODE)}
            copy = self._shared_loader_obj.action_loader.get(
                "ansible.builtin.copy",
                task=task,
                connection=self._connection,
                play_context=self._play_context,
                loader=self._loader,
                templar=self._templar,
                shared_loader_obj=self._shared_loader_obj,
            )
            return dict(copy.run(task_vars=task_vars))


def _diffs(result: dict[str, Any]) -> list[dict[str, Any]]:
    diff = result.get("diff") if result.get("changed") else None
    return [diff] if isinstance(diff, dict) else list(diff or [])


def _roots(mode: int) -> dict[str, str]:
    return {"owner": "root", "group": "root", "mode": f"{mode:04o}"}


def _is_roots(path: Path, type_and_mode: int) -> str:
    return f"""test "$(stat -c '%f %u %g' {shlex.quote(str(path))})" = '{type_and_mode:x} 0 0'"""


def _unchanged(path: Path, content: bytes) -> dict[str, Any]:
    return {
        "changed": False,
        "checksum": hashlib.sha1(content, usedforsecurity=False).hexdigest(),
        "dest": str(path),
        "path": str(path),
        "state": "file",
        "size": len(content),
        "uid": 0,
        "gid": 0,
        **_roots(_FILE_MODE),
    }

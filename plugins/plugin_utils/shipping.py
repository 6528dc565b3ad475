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
# Exit codes of the probe. Any other leaves both decisions to `file` and `copy`.
_ALL_IN_PLACE, _FOLDER_IN_PLACE = 0, 42


class ShippingAction(ActionBase):  # type: ignore[misc,unused-ignore]
    def ship(self, path: Path, content: bytes, task_vars: dict[str, Any] | None) -> dict[str, Any]:
        """Make `path` and its folder root's, and readable by all. The result is that of `copy`."""
        answer = self._low_level_execute_command(_probe(path, content))["rc"]
        if answer == _ALL_IN_PLACE:
            return _unchanged(path, content)
        folder = {"changed": False} if answer == _FOLDER_IN_PLACE else self._make_folder(path.parent, task_vars)
        if folder.get("failed"):
            return folder
        copied = self._copy(path, content, task_vars)
        # `copy` heads the new content with the name of its source, which is a temporary file.
        diffs = [{**diff, "after_header": str(path)} for diff in _diffs(copied)]
        return {**copied, "changed": folder["changed"] or copied.get("changed", False), "diff": _diffs(folder) + diffs}

    def _make_folder(self, path: Path, task_vars: dict[str, Any] | None) -> dict[str, Any]:
        arguments = {"path": str(path), "state": "directory", **_roots(_FOLDER_MODE)}
        return dict(self._execute_module("ansible.legacy.file", arguments, task_vars=task_vars))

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


def _probe(path: Path, content: bytes) -> str:
    """One shell command, where `file` and `copy` take three module calls to find nothing to do."""
    folder, file = _is_roots(path.parent, stat.S_IFDIR | _FOLDER_MODE), _is_roots(path, stat.S_IFREG | _FILE_MODE)
    digest = shlex.quote(f"{hashlib.sha256(content).hexdigest()}  {path}")
    return f"{folder} && {{ {file} && echo {digest} | sha256sum --check --status || exit {_FOLDER_IN_PLACE}; }}"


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

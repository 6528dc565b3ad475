"""The result of every module that changes a host: made in a real run, and only listed in check mode."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import GpugateError
from .files import FileKind, aside_of, read_text, write_atomically

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")


@dataclass
class Changes:
    check_mode: bool
    actions: list[str] = field(default_factory=list)
    diffs: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # A `before` and an `after` that stand for the whole call, in place of the files and the actions.
    summary: dict[str, str] | None = None
    # Set where something may have changed, and yet the task must fail.
    failure: str | None = None

    def do(self, description: str, action: Callable[..., object], *arguments: object) -> None:
        self.actions.append(description)
        if not self.check_mode:
            action(*arguments)

    @contextlib.contextmanager
    def warning_of(self, trouble: str) -> Iterator[None]:
        """Go on after a failure that concerns one repo or one folder alone. What failed is no change."""
        done = len(self.actions)
        try:
            yield
        except (GpugateError, OSError) as error:
            del self.actions[max(done, len(self.actions) - 1) :]
            self.warnings.append(f"{trouble} {error}")

    def write(self, path: Path, text: str, mode: int = 0o644, is_secret: bool = False) -> None:
        before = read_text(path)
        if before != text or stat.S_IMODE(path.stat().st_mode) != mode:
            if not is_secret:
                self._note_diff(path, before or "", text)
            self.do(f"write {path}", write_atomically, path, text, mode)

    def remove(self, path: Path) -> None:
        """Remove a file at a path that only gpugate uses. gpugate makes no folder at such a path."""
        if path.is_dir() and not path.is_symlink():
            self.warnings.append(f"{path} is a folder that gpugate did not make, so it is left alone.")
        elif os.path.lexists(path):
            self.do(f"remove {path}", path.unlink)

    def remove_own(self, path: Path, kind: FileKind) -> None:
        if kind.is_at(path):
            self.remove(path)
        elif os.path.lexists(path):
            self.warnings.append(f"{path} is not {kind.what}, so it is left alone.")

    def remove_folder(self, folder: Path, names: Sequence[str]) -> None:
        """Remove the named files and what their interrupted writes left, and the folder unless it holds more."""
        ours = [file for name in names for file in (folder / name, aside_of(folder / name))]
        for file in ours:
            self.remove(file)
        self.remove_if_empty(folder)
        if others := sorted(entry.name for entry in folder.glob("*") if entry not in ours and not entry.is_dir()):
            self.warnings.append(f"{folder} stays, since gpugate did not write {', '.join(others)} in it.")

    def remove_runtime_folder(self, folder: Path) -> None:
        """Remove a folder of gpugate's under /run, where nothing outlasts a boot."""
        if folder.is_dir() and not folder.is_symlink():
            self.do(f"remove {folder}", shutil.rmtree, folder)

    def remove_if_empty(self, folder: Path) -> None:
        """Tidy up a folder in which the operator may have files too."""
        if not self.check_mode:
            with contextlib.suppress(OSError):
                folder.rmdir()

    def include(self, step: Changes) -> None:
        """Add a step of this call, whose summary is then one diff among others."""
        self.actions += step.actions
        self.diffs += [step.summary] if step.summary and step.actions else step.diffs
        self.warnings += step.warnings
        self.failure = self.failure or step.failure

    def to_result(self) -> dict[str, Any]:
        listed = [*self.diffs, {"prepared": "\n".join(self.actions)}] if self.actions else []
        return {"changed": bool(self.actions), "actions": self.actions, "diff": self.summary or listed}

    def _note_diff(self, path: Path, before: str, after: str) -> None:
        before, after = (_CREDENTIALS.sub("********@", text) for text in (before, after))
        self.diffs.append({"before_header": str(path), "after_header": str(path), "before": before, "after": after})

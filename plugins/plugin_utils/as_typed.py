"""Undoing what YAML does to a value before gpugate sees it.

YAML 1.1 makes 1342 of `22:22`, 48 of `060` and 550.12 of `550.120`. Ansible notes where each number stood, so its
text can be read again. A number that came from JSON, from a template or from anywhere else stays as it is.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml
from ansible import context
from ansible._internal._datatag._tags import Origin
from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader

# An anchor or a tag may come first.
_NUMBER = re.compile(r"(?:[&!]\S*\s+)*([-+]?[\w.:+-]*[\w.])")
_TILDE_AFTER_KEY = re.compile(r"[^:]*:\s*~")


class AsTyped:
    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        self._lines: dict[str, list[str]] = {}

    def restore(self, value: Any) -> Any:
        """Return the value with each number as the text that was typed for it."""
        if isinstance(value, Mapping):
            return {self.restore(key): self._under(key, item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return list(map(self.restore, value))
        if isinstance(value, (int, float)):
            for found in filter(None, map(_NUMBER.match, self._texts_from(value))):
                # Ansible does not promise that an origin is right.
                with contextlib.suppress(yaml.YAMLError, ValueError):
                    if found[1] == str(value) or yaml.safe_load(found[1]) == value:
                        return found[1]
        return value

    def _under(self, key: object, item: object) -> Any:
        """Among folders, a bare ~ is as likely to mean the homes as nothing. The reader refuses it in a list."""
        is_doubtful = item is None and str(key).strip().lower().endswith("paths")
        return [None] if is_doubtful and any(map(_TILDE_AFTER_KEY.match, self._texts_from(key))) else self.restore(item)

    def _texts_from(self, value: object) -> Iterator[str]:
        """Yield the rest of the line from where the value stood. It may have been in any `-e`, if in no file."""
        origin = Origin.get_tag(value)
        if origin and origin.line_num and origin.col_num:
            options = (text.splitlines() for text in context.CLIARGS.get("extra_vars", ()))
            for lines in [self._file(origin.path)] if origin.path else options:
                yield from (line[origin.col_num - 1 :] for line in lines[origin.line_num - 1 : origin.line_num])

    def _file(self, path: str) -> list[str]:
        if path not in self._lines:
            self._lines[path] = []
            with contextlib.suppress(AnsibleError):
                # The loader opens a vault too.
                self._lines[path] = self._loader.get_text_file_contents(path).removeprefix("\ufeff").splitlines()
        return self._lines[path]

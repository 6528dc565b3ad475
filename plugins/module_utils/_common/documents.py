"""JSON files that carry a format number."""

from __future__ import annotations

import errno
import json
from pathlib import Path
from typing import Any

from .errors import GpugateError
from .files import read_text

# These say nothing of the file, and the next reading may succeed.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class DamagedError(GpugateError):
    """The file is there, and this release cannot use it."""

    def __init__(self, path: Path, message: str) -> None:
        super().__init__(f"{path} {message}")
        self.path = path


def read_document(path: Path, newest_format: int, cure: str) -> dict[str, Any] | None:
    """Return the file's content, or None where there is no file. `cure` says what to do about a damaged one."""
    text = document_text(path, cure)
    return None if text is None else parse_document(path, text, newest_format, cure)


def document_text(path: Path, cure: str) -> str | None:
    try:
        return read_text(path)
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise GpugateError(f"Cannot read {path} at the moment: {error.strerror}. Try again.") from error
        raise DamagedError(path, f"is unreadable ({error}). {cure}") from error


def parse_document(path: Path, text: str, newest_format: int, cure: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except ValueError as error:
        raise DamagedError(path, f"is unreadable ({error}). {cure}") from error
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise DamagedError(path, f"is unreadable (it has no format number). {cure}")
    if document["format"] > newest_format:
        raise DamagedError(
            path,
            f"has format {document['format']}, and this release reads up to {newest_format}. "
            "Upgrade the gpugate.host collection.",
        )
    return document

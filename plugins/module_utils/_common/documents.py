"""JSON files that carry a format number."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .errors import GpugateError
from .files import read_text


def read_document(path: Path, newest_format: int, cure: str) -> dict[str, Any] | None:
    """Return the file's content, or None where there is no file. `cure` says what to do about a damaged one."""
    try:
        text = read_text(path)
        if text is None:
            return None
        document = json.loads(text)
    except (OSError, ValueError) as error:
        raise GpugateError(f"{path} is unreadable ({error}). {cure}") from error
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise GpugateError(f"{path} is unreadable (it has no format number). {cure}")
    if document["format"] > newest_format:
        raise GpugateError(
            f"{path} has format {document['format']}, and this release reads up to {newest_format}. "
            "Upgrade the gpugate.host collection."
        )
    return document

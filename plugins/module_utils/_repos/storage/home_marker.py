"""Telling a repo's folder from one that gpugate did not make."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..._common.files import read_text

# Marks a folder as ours to delete.
MARKER = "gpugate.json"
_MARKER_TEXT = re.compile(r'\s*\{\s*"format": *\d+\s*\}\s*$')
FORK_IN_PROGRESS = ".workspace.new"
OUR_ENTRIES = {MARKER, f".{MARKER}.new", FORK_IN_PROGRESS, "workspace", "docker", "lost+found"}


def is_ours(home: Path) -> bool:
    """Another file may have the marker's name, so its content counts too."""
    marker = home / MARKER
    return not home.is_symlink() and marker.is_file() and _MARKER_TEXT.match(read_text(marker) or "") is not None


def is_foreign(home: Path) -> bool:
    """A folder that holds only what a repo would hold is adopted, so that data can be restored or moved in."""
    if home.is_symlink() or (home / "workspace").is_symlink() or home.is_file():
        return True
    return home.is_dir() and not is_ours(home) and not set(os.listdir(home)) <= OUR_ENTRIES

"""The data that removed repos leave behind. Measuring it can take minutes, so the warden does that and others read."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._common import paths
from ..._common.commands import run
from ..._common.documents import read_document
from ..._common.files import to_json, write_atomically
from ..._system.host_config import HostConfig
from .home_marker import is_ours

Sizes = Mapping[str, "int | None"]


def list_retired(config: HostConfig) -> list[dict[str, Any]]:
    """Any account can ask. Only root can look into a home, so others learn from the warden which homes are ours."""
    record = read_document(_record(), 1, "Remove it, and restart gpugate-warden.") or {}
    sizes = record.get("bytes", {})
    homes = (home for home in sorted(Path(config.data_root).glob("*")) if home.name not in config.repos)
    return [
        {"name": home.name, "path": str(home), "bytes": sizes.get(home.name)}
        for home in homes
        if home.name in sizes or _is_visibly_ours(home)
    ]


def retired_names(config: HostConfig) -> list[str]:
    homes = sorted(Path(config.data_root).glob("*"))
    return [home.name for home in homes if home.name not in config.repos and is_ours(home)]


def measure(home: Path) -> int | None:
    # Files that vanish meanwhile make `du` fail, and it still prints the sum of the others.
    command = ("ionice", "--class=idle", "--ignore", "nice", "du", "--summarize", "--one-file-system", "--block-size=1")
    total = run(*command, "--", str(home), timeout=None, check=False).stdout.partition("\t")[0]
    return int(total) if total.isdigit() else None


def record_sizes(sizes: Sizes) -> None:
    if sizes:
        write_atomically(_record(), to_json({"format": 1, "bytes": sizes}))
    else:
        _record().unlink(missing_ok=True)


def _record() -> Path:
    return paths.RUN_DIR / "retired.json"


def _is_visibly_ours(home: Path) -> bool:
    with contextlib.suppress(PermissionError):
        return is_ours(home)
    return False

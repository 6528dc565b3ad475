"""A host runs one release, and its stamp says which. The stamp is written once that release is wholly in service."""

from __future__ import annotations

import contextlib
import hashlib
import json
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec, DamagedError
from .._base.errors import GpugateError
from .._base.files import locked_unless, read_text, to_json
from .._base.release import RELEASE
from .._base.versions import leading_version

# These wrote no stamp. A migration writes this one while it is under way.
FIRST_SERIES = "1.x"
# A run was interrupted before it wrote the stamp, or the stamp is lost.
_UNKNOWN = "unknown"

# In place of the grants of 1.x, whose playbooks then refuse the host. They would set its fences, and revoke nothing.
TOMBSTONE = to_json({"format": 2, "moved_to": "ledger.json"})


@dataclass(frozen=True)
class ReleaseStamp:
    release: str


STAMP = Codec(ReleaseStamp, 1, "Run site.yml.")


class OtherReleaseError(GpugateError):
    """The roles answer it by bringing the host up to date."""


def stamped_release() -> str | None:
    with contextlib.suppress(DamagedError):
        if stamp := STAMP.read(paths.RELEASE_STAMP):
            return stamp.release
    return None


def other_release() -> str | None:
    """Return the host's release, unless it has this one or none."""
    release = stamped_release()
    if release is None and _bears_signs_of_1x():
        return FIRST_SERIES
    if release is None and paths.HOST_CONFIG.exists():
        return _UNKNOWN
    # Formats change only from one minor release to the next, so a patch can be taken back.
    if leading_version(release or "") > leading_version(RELEASE):
        raise GpugateError(
            f"This host runs gpugate {release}, and this collection is the older {RELEASE}. Nothing was changed. "
            "Upgrade the gpugate.host collection."
        )
    return None if release == RELEASE else release


def check_release(only_reads: bool) -> str | None:
    """Return a warning where the caller may go on: within 2.x, a file of another format is refused when it is read."""
    release = other_release()
    if release is None:
        return None
    runs = "no release wholly, as after an interrupted run" if release == _UNKNOWN else f"gpugate {release}"
    fact = f"This host runs {runs}, and this collection is {RELEASE}. Run site.yml to bring it up to date."
    if release == FIRST_SERIES and stamped_release() is None:
        raise OtherReleaseError(f"{fact} Until then, use the collection of the host's own release.")
    if release == FIRST_SERIES or not only_reads:
        raise OtherReleaseError(fact)
    return fact


def stamp_host(changes: Changes) -> None:
    with locked_unless(changes.check_mode, paths.REPOS_LOCK):
        changes.write(paths.FORMER_GRANTS, TOMBSTONE)
        changes.write(paths.RELEASE_STAMP, STAMP.text(ReleaseStamp(RELEASE)))


def survey() -> dict[str, Any]:
    """Return all that the roles need to tell what to ship and whether to migrate."""
    release, shipped = other_release(), (*paths.PROGRAM_DIR.glob("*.pyz"), paths.SHARED_DIRECTORIES)
    in_order = (f for f in shipped if _is_roots(f, stat.S_IFREG | 0o644) and _is_roots(f.parent, stat.S_IFDIR | 0o755))
    settings = paths.repo_config_dir("").glob("*/gate.json")
    return {
        "other": release,
        "needs_migration": release == FIRST_SERIES,
        "repos": sorted(file.parent.name for file in settings if _field(file, "repo") == file.parent.name),
        "files": {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in in_order},
    }


def _bears_signs_of_1x() -> bool:
    """Any one will do: an uninstalled host has only its grants, and an interrupted first run only its programs."""
    return (
        read_text(paths.FORMER_GRANTS) not in (None, TOMBSTONE)
        or _field(paths.HOST_CONFIG, "format") == 1
        or (paths.AGENT_PROGRAM.is_file() and b"gpugate/_common/__init__.py" in paths.AGENT_PROGRAM.read_bytes())
    )


def _field(file: Path, name: str) -> object:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return json.loads(read_text(file) or "")[name]
    return None


def _is_roots(path: Path, type_and_mode: int) -> bool:
    with contextlib.suppress(FileNotFoundError):
        status = path.lstat()
        return (status.st_mode, status.st_uid, status.st_gid) == (type_and_mode, 0, 0)
    return False

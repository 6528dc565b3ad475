"""The release that hosts are upgraded from, and that a run's cost is compared with."""

from __future__ import annotations

from pathlib import Path

from lab.process import PROJECT, LabError, execute

VERSION, COMMIT = "1.0.1", "4d35ba1e0c83e1cbad75ae0a96343e005f31d24a"


class MissingReleaseError(LabError):
    """This checkout's history does not reach back to the release."""


def export(folder: Path) -> Path:
    """Unpack the release into `folder`. A playbook that runs from there uses that release's collection."""
    if execute(["git", "cat-file", "-e", f"{COMMIT}^{{commit}}"], cwd=PROJECT, check=False).code:
        raise MissingReleaseError(f"This clone lacks release {VERSION} ({COMMIT:.7}). Run `git fetch --unshallow`.")
    archive = folder / "release.tar"
    execute(["git", "archive", "--output", str(archive), COMMIT], cwd=PROJECT)
    execute(["tar", "--extract", "--file", str(archive)], cwd=folder)
    return folder

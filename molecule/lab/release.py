"""The releases that hosts are upgraded from. A run's cost is compared with the latest."""

from __future__ import annotations

from pathlib import Path

from lab.process import PROJECT, LabError, execute

COMMITS = {"1.0.1": "4d35ba1e0c83e1cbad75ae0a96343e005f31d24a", "1.1.0": "87b1e071101f54c845c9daae849018fdf22bf67b"}
LATEST = "1.1.0"


class MissingReleaseError(LabError):
    """This checkout's history does not reach back to the release."""


def export(version: str, folder: Path) -> Path:
    """Unpack a release into `folder`. A playbook that runs from there uses that release's collection."""
    commit = COMMITS[version]
    if execute(["git", "cat-file", "-e", f"{commit}^{{commit}}"], cwd=PROJECT, check=False).code:
        raise MissingReleaseError(f"This clone lacks release {version} ({commit:.7}). Run `git fetch --unshallow`.")
    archive = folder / "release.tar"
    execute(["git", "archive", "--output", str(archive), commit], cwd=PROJECT)
    execute(["tar", "--extract", "--file", str(archive)], cwd=folder)
    return folder

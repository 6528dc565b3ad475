"""The folder in which a repo's daemon finds the names of its containers' claims.

It is in the view's own /run. So no other daemon can resolve those names, and none outlasts a boot.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path

from .._declare.repos import Repo
from .._system import unit_names
from .._system.view import view_pid

CLAIM_SPECS = "/run/gpugate-claims"


def claim_specs_of(repo: str) -> Path | None:
    pid = view_pid(repo)
    return Path(f"/proc/{pid}/root{CLAIM_SPECS}") if pid else None


def daemons_without_claims(repos: Iterable[Repo]) -> Collection[str]:
    """Return the daemons of repos with a share that have run since release 1.0, and so do not read the folder."""
    folders = {repo.name: claim_specs_of(repo.name) for repo in repos if repo.pool_cards}
    return [unit_names.engine(repo) for repo, folder in folders.items() if folder and not folder.is_dir()]

"""`gpugate why`."""

from __future__ import annotations

import argparse
import contextlib
import os
import time
from typing import Any
from urllib.parse import quote

from ..._base import paths
from ..._base.errors import GpugateError
from ..._base.files import to_json
from ..._base.text import excerpt
from ..._declare.stored import HostConfig, read_host_config
from ..._system.engine.api import ask
from ..history import from_description, progress_file, read_history
from ..why import answer_text, find_subjects
from ..wording import printable
from .common import add_output_option, own_repo, show

HELP = "tell who or what stopped or removed a container of your repo, or removed a volume"

_FORMAT = 1
_PATIENCE_SECONDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="CONTAINER", help="its name or ID, even if it has been removed")
    parser.add_argument("--repo", help="the repo that ran it; by default that of DOCKER_HOST, or your only one")
    add_output_option(parser, "json prints the same for a program")


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    name = options.name.strip().lstrip("/")
    _await_the_warden()
    repo = _repo_of(name, options.repo, read_host_config(paths.HOST_CONFIG))
    events, container = read_history(repo), _describe(repo, name)
    if container:
        events = sorted([*events, *from_description(container, events)])
    subjects = find_subjects(name, events, container["Id"] if container else None) if name else []
    if not subjects:
        raise GpugateError(
            f"Repo {repo} has no record of a container or a removed volume '{printable(excerpt(name))}'. "
            "Check the name with `docker ps --all`, or name another repo with --repo."
        )
    document = {"format": _FORMAT, "repo": repo, "found": subjects}
    show(answer_text(subjects) if options.output == "table" else to_json(document))


def _repo_of(name: str, chosen: str | None, config: HostConfig) -> str:
    """A member of several repos need not say which, where only one of them knows the name."""
    try:
        return own_repo(chosen, config)
    except GpugateError:
        own = [repo for repo in config.repos if not chosen and os.access(paths.history_files(repo)[0], os.R_OK)]
        knowing = [repo for repo in own if find_subjects(name, read_history(repo))]
        if len(knowing) != 1:
            raise
        return knowing[0]


def _await_the_warden() -> None:
    """The history is up to a second behind, and people ask at once."""
    asked = time.time()
    with contextlib.suppress(OSError):
        while progress_file().stat().st_mtime < asked and time.time() < asked + _PATIENCE_SECONDS:
            time.sleep(0.05)


def _describe(repo: str, name: str) -> dict[str, Any] | None:
    """The history answers alone for a container that has gone, and while the daemon does not."""
    try:
        container: dict[str, Any] = ask(
            paths.gate_socket(repo),
            "GET",
            f"/containers/{quote(name, safe='', errors='replace')}/json",
            _PATIENCE_SECONDS,
        )
    except GpugateError:
        return None
    return container

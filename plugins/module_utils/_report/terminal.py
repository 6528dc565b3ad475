"""What every verb shares: printing, and telling which repo a member means."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys

from .._base import paths
from .._base.errors import GpugateError
from .._base.text import excerpt
from .._declare.stored import HostConfig


def add_output_option(parser: argparse.ArgumentParser, json_help: str) -> None:
    parser.add_argument("-o", "--output", type=str.lower, choices=("table", "json"), default="table", help=json_help)


def show(text: str) -> None:
    # A stream of our own, so that neither `| head` nor a narrow locale ends in a traceback.
    descriptor, encoding = sys.stdout.fileno(), sys.stdout.encoding
    stream = open(descriptor, "w", encoding=encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115
    with contextlib.suppress(BrokenPipeError), stream:
        stream.write(text)


def require_membership() -> None:
    if paths.STATE_DIR.is_dir() and not os.access(paths.STATE_DIR, os.X_OK):
        raise GpugateError("Only root and the repos' members can see jobs and use. Ask to be added to a repo.")


def own_repo(named: str | None, config: HostConfig, how: str = "with --repo or DOCKER_HOST") -> str:
    """Take the one that is named, else that of DOCKER_HOST, else the only one that the account can reach."""
    if named:
        if named not in config.repos:
            raise GpugateError(
                f"This host has no repo '{excerpt(named)}'. It has: {', '.join(config.repos) or 'none'}."
            )
        return named
    reachable = [repo for repo in config.repos if os.access(paths.gate_socket(repo), os.W_OK)]
    chosen = [repo for repo in reachable if os.environ.get("DOCKER_HOST") == f"unix://{paths.gate_socket(repo)}"]
    if len(chosen or reachable) == 1:
        return (chosen or reachable)[0]
    if reachable:
        raise GpugateError(f"Say which repo you mean, {how}: {', '.join(reachable)}.")
    raise GpugateError("This login is a member of no repo. Ask to be added to one, then log in again.")

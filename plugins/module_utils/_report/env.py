"""`gpugate env`: the line that points Docker at a repo, and what the repo has."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
from collections.abc import Callable, Iterator
from typing import Any

from .._access.admission import read_admission
from .._base import paths
from .._base.errors import GpugateError
from .._base.ports import spelt
from .._base.text import size_text
from .._base.times import utc_now
from .._declare.stored import HostConfig, read_host_config
from .._repos.accounts import find_group
from .._repos.members import member_uids
from .terminal import own_repo, show
from .wording import aligned

HELP = "show your repo's cards, ports, folders and limits, and the DOCKER_HOST that leads to it"

_LIMITS: dict[str, Callable[[Any], str]] = {
    "memory_bytes": lambda size: f"{size_text(size)} of memory",
    "cpus": "{:g} CPUs".format,
    "pids": "{} processes".format,
    "disk_bytes": lambda size: f"{size_text(size)} of disk",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "repo", metavar="REPO", nargs="?", help="by default the repo that DOCKER_HOST names, or your only repo"
    )
    parser.epilog = 'To apply it, run: eval "$(gpugate env)"'


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    """A shell may run all of this, so every line but the first is a comment."""
    config = read_host_config(paths.HOST_CONFIG)
    repo = own_repo(options.repo, config, "as in `gpugate env REPO`")
    comments = [*aligned(list(_facts(repo, config))), *_advice(repo, config)]
    lines = [f"export DOCKER_HOST=unix://{paths.gate_socket(repo)}", *(f"# {line}".rstrip() for line in comments)]
    show("".join(f"{line}\n" for line in lines))


def _facts(repo: str, config: HostConfig) -> Iterator[tuple[str, str]]:
    own, admission = config.repos[repo], read_admission(paths.LEDGER, repo, utc_now())
    cards = [f"--device {name}  {admission.notices.get(name, '')}" for name in sorted(admission.granted)]
    cards += [
        f"--device {kind}=any (from the pool, up to {admission.pool.most(repo, kind)} at once; see `gpugate queue`)"
        for kind in admission.pool.kinds_for(repo)
    ]
    cards += [f"Not now: {reason}" for _name, reason in sorted(admission.withheld.items())]
    shared = spelt(config.ports_to_share())
    facts = {
        "Repo:": [repo],
        "Cards:": cards or [admission.store_error or "none granted"],
        "Ports:": [*filter(None, [spelt(own.ports), shared and f"{shared}, shared with other repos"])] or ["none"],
        "Workspace:": [str(config.workspace(repo))],
        "Writable:": [*own.writable_paths, *["your home"] * (own.homes == "rw")],
        "Read-only:": [*own.read_only_paths, *["your home"] * (own.homes == "ro")],
        "Limits:": [", ".join(say(limit) for key, say in _LIMITS.items() if (limit := getattr(own, key))) or "none"],
    }
    for heading, lines in facts.items():
        yield from ((heading if index == 0 else "", line) for index, line in enumerate(lines))


def _advice(repo: str, config: HostConfig) -> Iterator[str]:
    def command(script: str) -> str:
        return f'  docker run --rm -v "$PWD:/w" busybox {script}'

    if group := find_group(repo):
        yield ""
        yield "To give the team a container's private files (mode 0600), run this in their folder of the workspace:"
        yield command("sh -c " + shlex.quote(f"chgrp -R {group.gr_gid} /w && chmod -R g+rwX /w"))
    if config.repos[repo].homes == "rw" or config.repos[repo].writable_paths:
        yield "To make a container's files in another folder yours, run this there:"
        yield command(f"chown -R {os.getuid()}:{os.getgid()} /w")
    if not os.access(paths.gate_socket(repo), os.W_OK):
        is_member = False
        with contextlib.suppress(GpugateError):
            is_member = os.getuid() in member_uids(repo)
        yield ""
        yield (
            "Log in again: you were added to the repo after this login began."
            if is_member
            else f"You are not a member of {repo}."
        )

"""The `gpugate` command. It changes no grant, so that git stays the source of grants."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Sequence

from .._base.release import RELEASE
from . import completion, env, image, importing, listing, pool, top, usage, why
from .anywhere import free, pick
from .terminal import require_membership

# Each has HELP, add_arguments(parser) and run(options, parser).
_VERBS = {
    "env": env,
    "list": listing,
    "top": top,
    "queue": pool,
    "free": free,
    "pick": pick,
    "usage": usage,
    "why": why,
    "image": image,
    "import": importing,
    "completion": completion,
}


def run_command(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="gpugate",
        description="Show this host's GPUs and who has them.",
        epilog="To change a grant, edit gpugate_repos and run `ansible-playbook gpugate.host.grants`.",
    )
    parser.add_argument("--version", action="version", version=f"gpugate {RELEASE}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, verb in _VERBS.items():
        verb.add_arguments(commands.add_parser(name, help=verb.HELP, description=verb.HELP))
    parser.set_defaults(whole_parser=parser)
    with pick.leading_nowhere_on_failure() if list(arguments[:1]) == ["pick"] else contextlib.nullcontext():
        options = parser.parse_args(arguments or ["--help"])
    if _VERBS[options.command] in (top, pool, usage, why):
        require_membership()
    _VERBS[options.command].run(options, commands.choices[options.command])

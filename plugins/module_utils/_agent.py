"""The entry point of agent.pyz, which our systemd units and the `gpugate` command run."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from ._base.errors import GpugateError

log = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    logging.basicConfig(format="gpugate: %(message)s", level=logging.INFO)
    try:
        _run(*argv)
    except GpugateError as error:
        log.error("%s", error)
        return 1
    return 0


def _run(verb: str, *arguments: str) -> None:
    """Python compiles what it imports from a zip file at every start, so each verb imports only its own code."""
    if verb == "gpugate":
        from ._report.command import run_command

        run_command(arguments)
    elif verb == "warden":
        from ._warden.main import watch

        watch()
    elif verb == "seal":
        from ._base.changes import Changes
        from ._declare.stored import read_host_config
        from ._repos.storage.seal import align_data_root

        align_data_root(read_host_config(), Changes(check_mode=False))
    elif verb == "metrics":
        from ._report.metrics import write_metrics

        write_metrics()
    elif verb == "build-step":
        from ._repos.launch import add_proxy

        add_proxy(*arguments)
    elif verb == "cap":
        from ._cards.memory_cap import run_hook

        run_hook(*arguments)
    elif verb == "release":
        from ._repos.launch import end_view

        end_view(*arguments)
    elif verb == "revive":
        from ._access.revival import revive

        revive(*arguments)
    elif verb == "engine":
        from ._repos.launch import start

        start(*arguments)
    else:
        raise GpugateError(f"This program has no verb {verb!r}, so its units are of another release. Run site.yml.")

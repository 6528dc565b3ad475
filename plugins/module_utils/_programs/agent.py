"""The entry point of agent.pyz, which our systemd units and the `gpugate` command run."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from .._common.errors import GpugateError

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
        from .cli.main import run_command

        run_command(arguments)
    elif verb == "warden":
        from .warden.main import watch

        watch()
    elif verb == "seal":
        from .._common.changes import Changes
        from .._repos.storage.reconcile import align_data_root
        from .._system.host_config import read_host_config

        align_data_root(read_host_config(), Changes(check_mode=False))
    elif verb == "metrics":
        from .metrics_file import write_metrics

        write_metrics()
    elif verb == "build-step":
        from .build_step import add_proxy

        add_proxy(*arguments)
    elif verb == "release":
        from .release import release

        release(*arguments)
    elif verb == "revive":
        from .revival import Reviver

        Reviver().revive(*arguments)
    elif verb == "engine":
        from .engine_hooks import start

        start(*arguments)
    else:
        raise GpugateError(f"This program has no verb {verb!r}, so its units are of another release. Run site.yml.")

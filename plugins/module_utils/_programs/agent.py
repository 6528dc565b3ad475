"""The entry point of agent.pyz, which our systemd units and the `gpugate` command run."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from .._common.changes import Changes
from .._common.errors import GpugateError
from .._repos.storage.reconcile import align_data_root
from .._system.host_config import read_host_config
from . import engine_hooks, metrics_file
from .build_step import add_proxy
from .cli.main import run_command
from .release import release
from .warden.main import watch

log = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    logging.basicConfig(format="gpugate: %(message)s", level=logging.INFO)
    verb, *arguments = argv
    try:
        if verb == "gpugate":
            run_command(arguments)
        elif verb == "warden":
            watch()
        elif verb == "seal":
            align_data_root(read_host_config(), Changes(check_mode=False))
        elif verb == "metrics":
            metrics_file.write_metrics()
        elif verb == "build-step":
            add_proxy(*arguments)
        elif verb == "release":
            release(*arguments)
        else:
            {"engine": engine_hooks.start, "revive": engine_hooks.revive}[verb](*arguments)
    except GpugateError as error:
        log.error("%s", error)
        return 1
    return 0

"""The entry point of agent.pyz, which our systemd units and the `gpugate` command run."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from .._common.errors import GpugateError
from .._host.host_config import read_host_config
from .._host.plumbing.upkeep import align_data_root
from . import command, engine, textfile, warden

log = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    logging.basicConfig(format="gpugate: %(message)s", level=logging.INFO)
    verb, *arguments = argv
    try:
        if verb == "gpugate":
            command.run(arguments)
        elif verb == "warden":
            warden.watch()
        elif verb == "seal":
            align_data_root(read_host_config())
        elif verb == "metrics":
            textfile.write_metrics()
        else:
            {"engine": engine.start, "revive": engine.revive, "release": engine.release}[verb](*arguments)
    except GpugateError as error:
        log.error("%s", error)
        return 1
    return 0

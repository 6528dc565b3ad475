"""The entry point of agent.pyz, which our systemd units and the `gpugate` command run."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence

from ._base.errors import GpugateError

log = logging.getLogger(__name__)


class JournalFormatter(logging.Formatter):
    """journald takes a line's priority from a prefix, so that `journalctl -p err` finds the errors."""

    def format(self, record: logging.LogRecord) -> str:
        priority = 3 if record.levelno >= logging.ERROR else 4 if record.levelno >= logging.WARNING else 6
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).split("\n"))


def main(argv: Sequence[str]) -> int:
    handler, is_in_journal = logging.StreamHandler(), list(argv) == ["warden"] and "JOURNAL_STREAM" in os.environ
    handler.setFormatter((JournalFormatter if is_in_journal else logging.Formatter)("gpugate: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.INFO)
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
    elif verb == "shells":
        from ._base.changes import Changes
        from ._repos.host_shells import guard_nodes

        guard_nodes(Changes(check_mode=False))
    elif verb == "metrics":
        from ._report.metrics import write_metrics

        write_metrics()
    elif verb == "share-layers":
        from ._repos.shared_layers import share_layers

        share_layers()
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
    elif verb == "view":
        from ._repos.namespaces import hold

        hold(*arguments)
    elif verb == "engine":
        from ._repos.launch import start

        start(*arguments)
    else:
        raise GpugateError(f"This program has no verb {verb!r}, so its units are of another release. Run site.yml.")

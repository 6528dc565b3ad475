"""Writing the file that node_exporter's textfile collector reads."""

from __future__ import annotations

from pathlib import Path

from .._common import ownership, paths
from .._common.errors import GpugateError
from .._common.files import locked, write_atomically
from .._status.metrics import metrics
from .._status.snapshot import take_status
from .._system.host_config import read_host_config

# Well inside the timer's minute, so that a hung driver is reported on time.
_DRIVER_SECONDS = 30


def write_metrics() -> None:
    destination = read_host_config().metrics_file
    if not destination:
        raise GpugateError("Metrics are turned off on this host. Set gpugate_metrics_file and run site.yml.")
    with locked(paths.RUN_DIR / "metrics.lock"):
        ownership.METRICS.require_room(Path(destination))
        write_atomically(Path(destination), metrics(take_status(detect=True, timeout=_DRIVER_SECONDS)))

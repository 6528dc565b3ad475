"""Reloading systemd without cutting other people's containers off their GPUs.

NVIDIA's legacy hook opens a container's device cgroup behind systemd's back. Where Docker uses systemd's cgroup driver,
a reload applies the rules that systemd knows again, and the container loses its card.
"""

from __future__ import annotations

from .._base.errors import GpugateError
from . import systemd
from .engine.legacy_hook import endangered_containers

_CONSENT = "or set gpugate_allow_reload: true to go ahead anyway."


def guard_reload(allowed: bool) -> None:
    if allowed:
        return
    try:
        names = endangered_containers()
    except GpugateError as error:
        raise GpugateError(
            f"This run must reload systemd, and cannot tell whether that would harm a container. {error} "
            f"Run again when the machine's Docker answers, {_CONSENT}"
        ) from error
    if names:
        raise GpugateError(
            "This run must reload systemd, which would cut these containers of the machine's own Docker off their "
            f"GPUs, because they use --gpus or the nvidia runtime: {', '.join(names)}. Wait until they end, {_CONSENT}"
        )


def reload_systemd(allowed: bool) -> None:
    guard_reload(allowed)
    systemd.systemctl("daemon-reload")

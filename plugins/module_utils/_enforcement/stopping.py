"""Stopping one container: one signal, its grace period, then SIGKILL, whether or not its engine answers."""

from __future__ import annotations

from .._grants.stops import Stop
from .containers import Container

# What a killed container takes to go, freeing its card's memory included.
KILL_SECONDS = 12


def stop_container(container: Container, stop: Stop) -> bool:
    """Return whether it has ended."""
    if container.ends_within(stop.pending_seconds and stop.pending_seconds + KILL_SECONDS):
        return True
    # Through the engine where possible, so that no restart policy applies. A slow `docker cp` is enough to block it.
    if container.engine_answers():
        try:
            if container.ask_engine_to_stop(stop.grace_seconds, stop.grace_seconds + KILL_SECONDS):
                return container.ends_within(KILL_SECONDS) or _kill(container)
        except TimeoutError:
            return _kill(container)
    container.send_stop_signal()
    has_ended = container.ends_within(stop.grace_seconds) or _kill(container)
    container.cancel_restart()
    return has_ended


def _kill(container: Container) -> bool:
    container.kill()
    return container.ends_within(KILL_SECONDS)

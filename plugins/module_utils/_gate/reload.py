"""Reloading with no stream cut, because a cut `docker run -it` ends its container.

1. ExecReload runs `request_reload`, which sends SIGHUP to the serving gate and waits for its answer.
2. That gate starts the program now on disk, on the same listening socket, and tells systemd of the new main process.
3. It then takes no more connections, and exits when its last one ends. If the successor fails to start, it carries on.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
from collections.abc import Callable

from .._base.errors import GpugateError
from .journal import Journal

LISTENER_DESCRIPTOR = 3

# Names the pipe on which a successor reports its process ID.
_SUCCESSOR_PIPE = "GPUGATE_SUCCESSOR_PIPE"
_START_SECONDS = 30
_RELOADED, _NOT_RELOADED = signal.SIGUSR1, signal.SIGUSR2


def request_reload(gate_pid: int) -> None:
    answers = {_RELOADED, _NOT_RELOADED}
    signal.pthread_sigmask(signal.SIG_BLOCK, answers)
    os.kill(gate_pid, signal.SIGHUP)
    answer = signal.sigtimedwait(answers, _START_SECONDS + 5)
    if answer is None or answer.si_signo != _RELOADED:
        raise GpugateError("The new gate did not start, and the old one is still serving. Run site.yml again.")


def take_office() -> None:
    """Announce that this process is ready to serve. Call it before any thread starts."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    pipe = os.environ.pop(_SUCCESSOR_PIPE, None)
    if pipe is None:
        _notify_systemd("READY=1")
        return
    # systemd notices the death only of its own children, and an orphan becomes one.
    if os.fork():
        os._exit(0)
    with open(int(pipe), "w", encoding="ascii") as predecessor:
        predecessor.write(str(os.getpid()))


def await_successor(journal: Journal, retire: Callable[[], None]) -> None:
    """Answer requests to reload until one succeeds."""
    successor = None
    while successor is None:
        requester = signal.sigwaitinfo({signal.SIGHUP}).si_pid
        try:
            successor = _start_successor()
        except (OSError, GpugateError) as error:
            journal.log("error", message=f"Cannot reload: {error}")
        else:
            _notify_systemd(f"MAINPID={successor}")
            journal.log("reloaded", successor=successor)
        _answer(requester, _NOT_RELOADED if successor is None else _RELOADED)
    retire()


def _answer(requester: int, answer: signal.Signals) -> None:
    # Only `request_reload` expects an answer. It could kill a shell that sent SIGHUP by hand.
    with contextlib.suppress(OSError), open(f"/proc/{requester}/cmdline", "rb") as command_line:
        if b"--reload" in command_line.read().split(b"\0"):
            os.kill(requester, answer)


def _start_successor() -> int:
    outlet, inlet = os.pipe()
    with open(outlet, "rb") as report:
        try:
            os.set_inheritable(inlet, True)
            os.set_inheritable(LISTENER_DESCRIPTOR, True)
            command = [sys.executable, "-IS", *sys.argv]
            child = os.posix_spawn(sys.executable, command, {**os.environ, _SUCCESSOR_PIPE: str(inlet)})
        finally:
            os.close(inlet)
        reported = select.poll()
        reported.register(report, select.POLLIN)
        if not reported.poll(_START_SECONDS * 1000):
            os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        successor = report.read()
    if not successor:
        raise GpugateError(f"{sys.argv[0]} did not start. Run site.yml to install it again.")
    return int(successor)


def _notify_systemd(state: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)

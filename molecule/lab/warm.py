"""`ansible-playbook` with its start-up paid once: a server imports Ansible and the collection, and forks for each run.

A run is the real command from its arguments on, so nothing here knows a role or a module. Ansible reads most of
its configuration when it is imported, so a run has this checkout's.
"""

from __future__ import annotations

import atexit
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence

from lab.process import PROJECT, LabError, Result


def ansible_playbook(arguments: Sequence[str], env: Mapping[str, str] | None = None, timeout: float = 900) -> Result:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        with theirs:
            streams = [theirs.fileno(), stdout.fileno(), stderr.fileno()]
            socket.send_fds(_server(), [json.dumps([list(arguments), {**os.environ, **(env or {})}]).encode()], streams)
        if not (pid := ours.recv(16)):
            raise LabError("Ansible or the collection cannot be imported. `ansible-playbook site.yml` shows why.")
        try:
            code = ours.recv(16) if select.select([ours], [], [], timeout)[0] else None
        except BaseException:
            os.killpg(int(pid), signal.SIGTERM)
            raise
        texts = [os.pread(file.fileno(), 2**28, 0).decode(errors="replace") for file in (stdout, stderr)]
    if code is None:
        os.killpg(int(pid), signal.SIGTERM)
        raise LabError(f"the run did not end within {timeout:g} s:\n{''.join(texts)}")
    return Result(int(code or -1), *texts)


@functools.cache
def _server() -> socket.socket:
    """The server ends when its requests do."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-m", "lab.warm_server"],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            cwd=PROJECT,
            env={**os.environ, "ANSIBLE_NOCOLOR": "1", "PYTHONPATH": str(PROJECT / "molecule")},
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours

"""Keeping a repo's dockerd off the system bus, and its containerd on it.

A dockerd that finds firewalld on the bus hands it every iptables command, and firewalld runs them in the host's network
namespace: the repo gets no NAT, and the machine's own Docker loses its rules. runc needs the bus to make a scope.
"""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path

from .._common.files import write_atomically

# In the view's own /run.
_FOLDER = "/run/gpugate-path"
_BUS = "DBUS_SYSTEM_BUS_ADDRESS"


def daemon_environment(view_pid: int, inherited: Mapping[str, str]) -> dict[str, str]:
    """dockerd looks for containerd on its path, and finds first a script that gives the bus back."""
    path = inherited["PATH"]
    script = f'#!/bin/sh\nunset {_BUS}\nPATH={shlex.quote(path)}\nexec containerd "$@"\n'
    write_atomically(Path(f"/proc/{view_pid}/root{_FOLDER}/containerd"), script, 0o755)
    return {**inherited, "PATH": f"{_FOLDER}:{path}", _BUS: "unix:path=/nonexistent"}

"""What daemon.json has no key for: the CA of a registry, and the proxy for builds."""

from __future__ import annotations

import hashlib
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from .._common import paths
from .._common.changes import Changes
from .._common.files import read_text, to_json, write_atomically
from .._declaration.settings import Settings

# In the view's own /run.
_CA_FOLDER = "/run/gpugate-ca"
_PROGRAM_FOLDER = "/run/gpugate-build"
# Go's own list, which the variable replaces.
_SYSTEM_CA_FOLDERS = "/etc/ssl/certs:/etc/pki/tls/certs"


def write_extras(repo: str, settings: Settings, changes: Changes) -> None:
    proxy = to_json({"format": 1, **settings.build_proxy}) if settings.build_proxy else ""
    for file, text in ((paths.registry_ca(repo), "".join(settings.registry_ca)), (paths.build_proxy(repo), proxy)):
        if text:
            # A proxy's URL may hold a password.
            changes.write(file, text, 0o600)
        else:
            changes.remove(file)


def extras_labels(settings: Settings) -> list[str]:
    """A daemon restarts when its config changes, and so takes these up."""
    digest = hashlib.sha256("".join(settings.registry_ca).encode()).hexdigest()[:12]
    labels = {f"gpugate.registry-ca={digest}": settings.registry_ca, "gpugate.build-proxy=true": settings.build_proxy}
    return [label for label, value in labels.items() if value]


def with_extras(repo: str, view_pid: int, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment to start the daemon with. The machine's own Docker and trust store stay as they are."""
    environment, view = dict(environment), f"/proc/{view_pid}/root"
    if certificates := read_text(paths.registry_ca(repo)):
        write_atomically(Path(f"{view}{_CA_FOLDER}/ca.pem"), certificates)
        environment["SSL_CERT_DIR"] = f"{_CA_FOLDER}:{_SYSTEM_CA_FOLDERS}"
    if paths.build_proxy(repo).exists():
        # BuildKit looks for runc on the daemon's path. Containers are started by containerd, which has its own.
        step = shlex.join([sys.executable, "-I", str(paths.AGENT_PROGRAM), "build-step", repo])
        script = f'#!/bin/sh\ncase " $* " in *" run --bundle "*) {step} "$@" ;; esac\n'
        script += f'PATH={shlex.quote(environment["PATH"])}\nexec runc "$@"\n'
        write_atomically(Path(f"{view}{_PROGRAM_FOLDER}/runc"), script, 0o755)
        environment["PATH"] = f"{_PROGRAM_FOLDER}:{environment['PATH']}"
    return environment

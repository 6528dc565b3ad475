"""Docker's AppArmor profile, which a daemon in a user namespace can neither load nor see, but can apply."""

from __future__ import annotations

import os
import subprocess
import time
from pathlib import Path

from ..._base import paths
from ..._base.commands import run
from ..._base.errors import GpugateError
from ..._base.files import locked, read_text, write_atomically

_PROFILES = Path("/sys/kernel/security/apparmor/profiles")
_LISTED = "docker-default (enforce)\n"
_PARSER = Path("/sbin/apparmor_parser")
_LOAD_SECONDS = 120
# Each engine carries its own text of the profile, and loads it as it starts. This one has no socket that anybody can
# reach, and no files but its own /run.
_SHORT_LIVED_DAEMON = (
    *("unshare", "--mount-proc", "--net", "--pid", "--kill-child", "/bin/sh", "-c"),
    "mount -t tmpfs none /run && echo {} > /run/none.json && exec dockerd --config-file=/run/none.json "
    "--data-root=/run/data --storage-driver=vfs --bridge=none --iptables=false --ip-forward=false",
)


def is_in_use() -> bool:
    return _PROFILES.exists() and _PARSER.exists()


def list_profile() -> None:
    """Run in a new view. Without this, the daemon would run containers unconfined, and not say so."""
    run("mount", "--no-mtab", "--types=tmpfs", "--options=mode=755", "security", str(_PROFILES.parents[1]))
    write_atomically(_PROFILES, _LISTED)


def load_profile() -> None:
    with locked(paths.RUN_DIR / "apparmor.lock"):
        if _is_loaded():
            return
        deadline, environment = time.monotonic() + _LOAD_SECONDS, {"PATH": os.environ["PATH"]}
        with subprocess.Popen(_SHORT_LIVED_DAEMON, env=environment, stderr=subprocess.DEVNULL) as daemon:
            while not _is_loaded() and daemon.poll() is None and time.monotonic() < deadline:
                time.sleep(0.05)
            daemon.kill()
    if not _is_loaded():
        raise GpugateError(
            "AppArmor is on, and Docker's profile docker-default could not be loaded. Run `systemctl start docker`, "
            "which loads it or says why it cannot."
        )


def _is_loaded() -> bool:
    return "\ndocker-default " in f"\n{read_text(_PROFILES)}"

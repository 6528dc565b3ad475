"""A second Docker for the lab's hosts: the engine from Debian's next release, and conda-forge's newest clients.

Both are fetched once, and kept beside the lab's image.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from lab import engine, image
from lab.host import Host
from lab.process import STATE, LabError, exclusively, execute

SUITE = "forky"
PACKAGES = ("docker.io", "docker-cli", "containerd", "runc", "docker-compose", "docker-buildx")
CLIENTS = ("docker-cli=29", "docker-compose=5")

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_IN_HOST = "/opt/lab/next-engine"
# As an operator or an unattended upgrade would do it.
UPGRADE = f"DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends {_IN_HOST}/*.deb"


def fetch() -> None:
    _packages()
    if has_clients():
        _clients()


def bring_packages(host: Host) -> None:
    """Put the packages where `UPGRADE` finds them."""
    _copy(_packages(), host, _IN_HOST)


def has_clients() -> bool:
    return _folder("clients", CLIENTS).exists() or shutil.which("micromamba") is not None


def install_clients(host: Host) -> None:
    """Put the clients in front of Debian's, for every account."""
    if not has_clients():
        raise LabError(f"Install micromamba, which fetches {' and '.join(CLIENTS)} from conda-forge.")
    _copy(_clients(), host, "/usr/local")


def _packages() -> Path:
    return _cached("engine", (SUITE, *PACKAGES, image.ensure()), _fetch_packages)


def _clients() -> Path:
    return _cached("clients", CLIENTS, _fetch_clients)


def _copy(folder: Path, host: Host, target: str) -> None:
    execute([*engine.client(), "cp", f"{folder}/.", f"{host.container}:{target}"])


def _folder(name: str, recipe: tuple[str, ...]) -> Path:
    return STATE / f"next-{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"


def _cached(name: str, recipe: tuple[str, ...], fetch: Callable[[Path, Path], None]) -> Path:
    folder = _folder(name, recipe)
    with exclusively(f"next-{name}"):
        if not folder.exists():
            print(f"Fetching the lab's newer {name}; this happens once.", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=STATE) as scratch:
                result = Path(scratch, "result")
                result.mkdir()
                fetch(Path(scratch), result)
                result.rename(folder)
    return folder


def _fetch_packages(scratch: Path, result: Path) -> None:
    """apt gets a state of its own, with the image's list of packages, so that it fetches all that a host lacks."""
    status = execute([*engine.client(), "run", "--rm", "--network=none", image.ensure(), "cat", "/var/lib/dpkg/status"])
    (scratch / "status").write_text(status.stdout)
    mirror, *_others = os.environ.get("GPUGATE_LAB_MIRROR", "").split() or ["http://deb.debian.org/debian"]
    (scratch / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} {SUITE} main\n")
    (scratch / "lists").mkdir()
    options = {
        "Dir::State": scratch,
        "Dir::State::status": scratch / "status",
        "Dir::Cache": scratch,
        "Dir::Cache::archives": result,
        "Dir::Etc::SourceList": scratch / "sources.list",
        "Dir::Etc::SourceParts": "/dev/null",
        "Dir::Etc::Preferences": "/dev/null",
        "Dir::Etc::PreferencesParts": "/dev/null",
    }
    # The machine's hooks tend the machine's own cache, and some of them empty it.
    (scratch / "apt.conf").write_text("#clear APT::Update;\n#clear DPkg;\n")
    apt = ["apt-get", "-qq", "-c", str(scratch / "apt.conf"), *(f"-o{key}={value}" for key, value in options.items())]
    execute([*apt, "update", "--error-on=any"], timeout=900)
    execute([*apt, "install", "--download-only", "--no-install-recommends", *PACKAGES], timeout=900)


def _fetch_clients(scratch: Path, result: Path) -> None:
    prefix = scratch / "conda"
    create = ("micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge")
    execute([*create, f"--prefix={prefix}", *CLIENTS], timeout=900)
    for program, place in (("docker", "bin"), ("docker-compose", "lib/docker/cli-plugins")):
        (result / place).mkdir(parents=True)
        shutil.copy(prefix / "bin" / program, result / place)

"""What gpugate needs of a host, and which packages would provide what is missing."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from .._base.commands import find_program, run
from .._base.errors import GpugateError
from .._base.versions import dotted
from .._system import systemd
from .._system.engine.programs import OLDEST_ENGINE, ask_engine_version
from .._system.machine import SYSTEM_PYTHON, lasting_python, minor_version
from .units import is_hidden

_OLDEST_SYSTEMD = 248
_WHY_ENGINE = "gpugate needs 26.1 or newer: older engines read neither current CDI specs nor volume sub-paths."
_GET_ENGINE = "Install docker-ce as https://docs.docker.com/engine/install/ describes, then run again."


@dataclass(frozen=True)
class PackageManager:
    name: str
    program: str
    # The package that provides each program, and PyYAML.
    packages: dict[str, str]
    query: tuple[str, ...]
    offered_version: str
    added_python_yaml: str


_COMMON = {"nft": "nftables", "iptables": "iptables", "nsenter": "util-linux"}
_MANAGERS = (
    PackageManager(
        "apt",
        "apt-get",
        {**_COMMON, "dockerd": "docker.io", "ip": "iproute2", "yaml": "python3-yaml"},
        ("apt-cache", "policy"),
        r"Candidate: (?:\d+:)?(\d+)\.(\d+)",
        "python3-yaml",
    ),
    PackageManager(
        "dnf",
        "dnf",
        {**_COMMON, "dockerd": "moby-engine", "ip": "iproute", "yaml": "python3-pyyaml"},
        ("dnf", "--quiet", "info"),
        r"Version\s*: (\d+)\.(\d+)",
        "python3.{}-pyyaml",
    ),
    PackageManager(
        "zypper",
        "zypper",
        {**_COMMON, "dockerd": "docker", "ip": "iproute2", "yaml": "python3-PyYAML"},
        ("zypper", "--non-interactive", "info"),
        r"Version\s*: (\d+)\.(\d+)",
        "python3{}-PyYAML",
    ),
)


def host_python() -> str:
    """Return the interpreter that the gate and the warden will run on."""
    python = lasting_python(sys.executable)
    real = os.path.realpath(python)
    hidden = is_hidden(real) or real.startswith(("/tmp/", "/var/"))
    if hidden or not re.fullmatch(r"/(usr|opt|bin)/[A-Za-z0-9_./+-]+", python):
        raise GpugateError(
            f"The gate's sandbox cannot see {python}. "
            "Set ansible_python_interpreter to a Python under /usr or /opt, like /usr/bin/python3."
        )
    return python


def check_platform() -> None:
    host_python()
    if os.geteuid():
        raise GpugateError("gpugate sets up a host as root. Run it with `become: true`.")
    if not systemd.is_running():
        raise GpugateError(
            "systemd is not running. On WSL, set systemd=true under [boot] in /etc/wsl.conf and restart."
        )
    version = int(re.findall(r"\d+", run("systemctl", "--version").stdout)[0])
    if version < _OLDEST_SYSTEMD:
        raise GpugateError(
            f"systemd {version} cannot add mounts to a running unit. Upgrade to {_OLDEST_SYSTEMD} or newer."
        )
    if not Path("/sys/fs/cgroup/cgroup.controllers").exists():
        raise GpugateError(
            "gpugate needs cgroup v2 to keep repos off each other's cards. Boot with "
            "systemd.unified_cgroup_hierarchy=1; "
            "on WSL, put kernelCommandLine = cgroup_no_v1=all in .wslconfig."
        )
    engine = ask_engine_version()
    if engine and engine < OLDEST_ENGINE:
        raise GpugateError(f"This host has Docker Engine {dotted(engine)}, and {_WHY_ENGINE} {_GET_ENGINE}")


def missing_packages(install_docker: bool) -> tuple[PackageManager | None, list[str]]:
    missing = [program for program in ("dockerd", *_COMMON, "ip") if not find_program(program)]
    without_yaml = _pythons_without_yaml()
    missing += ["yaml"] if without_yaml else []
    if not missing:
        return None, []
    if "dockerd" in missing and not install_docker:
        raise GpugateError(f"This host has no Docker Engine, and gpugate_install_docker is false. {_GET_ENGINE}")
    manager = next((manager for manager in _MANAGERS if find_program(manager.program)), None)
    if manager is None:
        raise GpugateError(
            f"This host lacks {', '.join(missing)}, and has no apt, dnf or zypper. Install them by hand."
        )
    packages = [manager.packages[need] for need in missing if need != "yaml"]
    return manager, list(dict.fromkeys([*packages, *(yaml_package(manager, python) for python in without_yaml)]))


def yaml_package(manager: PackageManager, python: str) -> str:
    """On RHEL and SLES, each Python that was added beside the system's has packages of its own."""
    real = os.path.realpath(python)
    minor = None if real == os.path.realpath(SYSTEM_PYTHON) else minor_version(real)
    return manager.added_python_yaml.format(minor) if minor else manager.packages["yaml"]


def _pythons_without_yaml() -> list[str]:
    """Ansible's modules and the host's programs both read specs."""
    lacking = [] if importlib.util.find_spec("yaml") else [sys.executable]
    is_another = os.path.realpath(host_python()) != os.path.realpath(sys.executable)
    if is_another and run(host_python(), "-I", "-c", "import yaml", check=False).code:
        lacking.append(host_python())
    return lacking


def check_offered_engine(manager: PackageManager) -> None:
    package = manager.packages["dockerd"]
    listing = run(*manager.query, package, timeout=300, check=False).stdout
    offered = max(((int(a), int(b)) for a, b in re.findall(manager.offered_version, listing)), default=None)
    if offered is None or offered < OLDEST_ENGINE:
        offer = f"{package} {dotted(offered)}" if offered else f"no {package}"
        raise GpugateError(
            f"This host has no Docker Engine, its distribution offers {offer}, and {_WHY_ENGINE} {_GET_ENGINE}"
        )

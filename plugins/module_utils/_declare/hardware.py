"""The variables of the toolkit, the specs and the driver. They go into package managers' files and commands."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._base.cdi_names import NVIDIA_KIND, is_valid_kind
from .._base.times import DURATION_ADVICE, read_duration
from . import values
from .findings import Findings, strictly
from .values import DeclarationError

DEFAULT_DRI_KIND = "rediacc.io/dri"
DEFAULT_AMD_KIND = "rediacc.io/amd"
DEFAULT_MIRROR = "https://nvidia.github.io/libnvidia-container"

_MIRROR = re.compile(r"https?://[A-Za-z0-9._~:/%+-]+")
_VERSION = re.compile(r"v?(\d+\.\d+\.\d+(?:~[a-z0-9.]+)?)(-\d+)?")


def toolkit_choice(value: object, where: str = "gpugate_install_nvidia_toolkit") -> str:
    return values.choice(value, where, ("auto", "true", "false"))


def toolkit_version(value: object, where: str = "gpugate_nvidia_toolkit_version") -> str | None:
    if not value or not str(value).strip():
        return None
    found = _VERSION.fullmatch(str(value).strip())
    if not found:
        raise DeclarationError(where, f"{value!r} is not a toolkit version. Write it like 1.20.0 or 1.20.0-1.")
    return found[1] + (found[2] or "-1")


def toolkit_mirror(value: object, where: str = "gpugate_nvidia_toolkit_mirror") -> str:
    url = str(value).strip().rstrip("/")
    if not _MIRROR.fullmatch(url):
        # The value is not repeated: it may hold a password.
        raise DeclarationError(where, f"give an http or https address with no password, like {DEFAULT_MIRROR}.")
    return url


def key_fingerprint(value: object, where: str = "gpugate_nvidia_toolkit_key_fingerprint") -> str:
    digits = str(value).strip().replace(" ", "").upper().removeprefix("0X")
    if not re.fullmatch(r"[0-9A-F]{40}", digits):
        raise DeclarationError(where, f"{value!r} is not a whole fingerprint. Give all 40 hexadecimal digits.")
    return digits


def gather_kinds(dri: object, amd: object, findings: Findings) -> tuple[str, str]:
    dri_kind = findings.attempt(_kind, dri, "gpugate_dri_kind")
    amd_kind = findings.attempt(_kind, amd, "gpugate_amd_kind")
    if dri_kind and dri_kind == amd_kind:
        findings.refuse("gpugate_amd_kind", f"{amd_kind} is also gpugate_dri_kind. Give each a kind of its own.")
    return dri_kind or DEFAULT_DRI_KIND, amd_kind or DEFAULT_AMD_KIND


def _kind(value: object, where: str) -> str:
    kind = values.text(value, where)
    if not is_valid_kind(kind):
        raise DeclarationError(where, f"{kind!r} is not a CDI kind. Write it like example.com/gpu.")
    if kind == NVIDIA_KIND:
        raise DeclarationError(where, f"{kind} belongs to NVIDIA's spec. Choose another kind.")
    return kind


@dataclass(frozen=True)
class DriverRequest:
    version: str = ""
    # Each name, with its own version where one was given.
    packages: tuple[tuple[str, str], ...] = ()
    wait: int = 3600
    on_timeout: str = "fail"
    allow_incompatible: bool = False
    cancel: bool = False


def read_driver_request(typed: Mapping[str, object]) -> DriverRequest:
    return DriverRequest(**strictly(lambda findings: gather_driver_request(typed, findings)))


def gather_driver_request(typed: Mapping[str, object], findings: Findings) -> dict[str, Any]:
    given = {name: value for name in DRIVER_READERS if (value := typed.get(name)) not in (None, "")}
    return {name: findings.attempt(DRIVER_READERS[name], given[name], f"gpugate_driver_{name}") for name in given}


def _version(value: object, where: str) -> str:
    # YAML makes 550.12 of 550.120, which `text` refuses.
    version = values.text(str(value) if isinstance(value, int) else value, where).lower().lstrip("rv")
    if not re.fullmatch(r"[0-9]{3,4}(\.[0-9]+){1,2}", version):
        raise DeclarationError(where, f"{value!r} is not a driver's full version. Write it like 580.95.05.")
    return version


def _packages(value: object, where: str) -> tuple[tuple[str, str], ...]:
    listed = value.strip().strip("[]").replace(",", " ").split() if isinstance(value, str) else value
    return values.each(listed, where, _package)


def _package(value: object, where: str) -> tuple[str, str]:
    found = re.fullmatch(r"([A-Za-z0-9][\w.+-]*)(?: *= *([0-9][\w.+:~-]*))?", str(value).strip(), re.ASCII)
    if not found:
        raise DeclarationError(where, f"{value!r} is not a package. Write it like nvidia-open, or NAME=VERSION.")
    return found[1], found[2] or ""


def _wait(value: object, where: str) -> int:
    seconds = 0 if re.fullmatch("0+ *[smhd]?", str(value).strip()) else read_duration(str(value))
    if seconds is None:
        raise DeclarationError(where, f"{value!r} is not a length of time. {DURATION_ADVICE}")
    return seconds


DRIVER_READERS: Mapping[str, Callable[[object, str], object]] = {
    "version": _version,
    "packages": _packages,
    "wait": _wait,
    "on_timeout": lambda value, where: values.choice(value, where, ("fail", "stop")),
    "allow_incompatible": values.boolean,
    "cancel": values.boolean,
}

"""The variables of the toolkit and the specs. They go into package managers' files and specs, so each is checked."""

from __future__ import annotations

import re

from .._cdi.names import NVIDIA_KIND, is_valid_kind
from . import values
from .findings import Findings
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

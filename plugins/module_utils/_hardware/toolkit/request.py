"""Which toolkit to install, and from where. These values go into package managers' files, so each is checked."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ..._declaration import values
from ..._declaration.values import DeclarationError
from ..specs.settings import toolkit_choice

# The full package adds only the legacy hook and a runtime, which let `--gpus` around CDI.
PACKAGE = "nvidia-container-toolkit-base"
DEFAULT_MIRROR = "https://nvidia.github.io/libnvidia-container"
DEFAULT_FINGERPRINT = "C95B321B61E88C1809C4F759DDCAE044F796ECB0"

_MIRROR = re.compile(r"https?://[A-Za-z0-9._~:/%+-]+")
_VERSION = re.compile(r"v?(\d+\.\d+\.\d+(?:~[a-z0-9.]+)?)(-\d+)?")


@dataclass(frozen=True)
class Request:
    choice: str
    version: str | None
    mirror: str
    fingerprint: str


def read_request(given: Mapping[str, object]) -> Request:
    return Request(
        toolkit_choice(given["install"]),
        _version(given["version"]),
        _mirror(given["mirror"]),
        _fingerprint(given["key_fingerprint"]),
    )


def _version(value: object, where: str = "gpugate_nvidia_toolkit_version") -> str | None:
    if value is None or not str(value).strip():
        return None
    found = _VERSION.fullmatch(str(value).strip())
    if not found:
        raise DeclarationError(where, f"{value!r} is not a toolkit version. Write it like 1.20.0 or 1.20.0-1.")
    return found[1] + (found[2] or "-1")


def _mirror(value: object, where: str = "gpugate_nvidia_toolkit_mirror") -> str:
    url = values.text(value, where).rstrip("/")
    if not _MIRROR.fullmatch(url):
        # The value is not repeated: it may hold a password.
        raise DeclarationError(where, f"give an http or https address with no password, like {DEFAULT_MIRROR}.")
    return url


def _fingerprint(value: object, where: str = "gpugate_nvidia_toolkit_key_fingerprint") -> str:
    digits = values.text(value, where).replace(" ", "").upper().removeprefix("0X")
    if not re.fullmatch(r"[0-9A-F]{40}", digits):
        raise DeclarationError(where, f"{value!r} is not a whole fingerprint. Give all 40 hexadecimal digits.")
    return digits

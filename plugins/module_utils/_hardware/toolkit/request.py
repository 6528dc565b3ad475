"""Which toolkit to install, and from where."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..._declaration import hardware
from ..._declaration.findings import Findings

# The full package adds only the legacy hook and a runtime, which let `--gpus` around CDI.
PACKAGE = "nvidia-container-toolkit-base"
DEFAULT_FINGERPRINT = "C95B321B61E88C1809C4F759DDCAE044F796ECB0"


@dataclass(frozen=True)
class Request:
    choice: str
    version: str | None
    mirror: str
    fingerprint: str


def read_request(given: Mapping[str, object]) -> Request:
    findings = Findings()
    choice = findings.attempt(hardware.toolkit_choice, given["install"])
    version = findings.attempt(hardware.toolkit_version, given["version"])
    mirror = findings.attempt(hardware.toolkit_mirror, given["mirror"])
    fingerprint = findings.attempt(hardware.key_fingerprint, given["key_fingerprint"])
    findings.raise_mistakes()
    return Request(str(choice), version, str(mirror), str(fingerprint))

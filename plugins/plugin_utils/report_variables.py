"""The variables of report.yml and images.yml, named without their prefix."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ..module_utils._base.errors import GpugateError
from ..module_utils._declare.findings import Findings
from ..module_utils._images.cuda.cards import read_brand, read_capability, read_cuda, read_driver
from ..module_utils._images.examine import check_name
from ..module_utils._images.image import parse_platform
from .report.request import gather_request

_SUPPOSITIONS: Mapping[str, Callable[[str, object], object]] = {
    "images_driver": read_driver,
    "images_cuda_version": read_cuda,
    "images_brand": read_brand,
    "images_compute_capability": read_capability,
}


def check_report_variables(variables: Mapping[str, Any], findings: Findings) -> None:
    """`variables` are as the table has read them."""
    gather_request(variables, findings)
    _check_suppositions(variables, findings)
    # An image that cannot be read is a line in the report, and fails the run only on request.
    note = findings.refuse if variables["images_fail"] in ("true", "strict") else findings.warn
    check = functools.partial(check_name, in_repo=bool(variables["images_repo"]))
    checks: list[tuple[str, Callable[[str], object], str]] = [
        ("gpugate_images", check, name) for name in variables["images"]
    ]
    if variables["images_platform"]:
        checks.append(("gpugate_images_platform", parse_platform, str(variables["images_platform"])))
    for where, read, text in checks:
        try:
            read(text)
        except GpugateError as error:
            note(where, str(error))


def _check_suppositions(variables: Mapping[str, object], findings: Findings) -> None:
    read = [n for n, reader in _SUPPOSITIONS.items() if findings.attempt(reader, f"gpugate_{n}", variables.get(n))]
    # Only a warning, since the driver is often passed with -e.
    if read and not variables.get("images_driver"):
        findings.warn(f"gpugate_{read[0]}", "goes with a driver. images.yml needs gpugate_images_driver too.")

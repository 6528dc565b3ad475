"""The variables of report.yml and images.yml, named without their prefix."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils._base.errors import GpugateError
from ..module_utils._declare.findings import Findings
from ..module_utils._images.cuda.cards import read_brand, read_capability, read_cuda, read_driver
from ..module_utils._images.examine import check_name
from ..module_utils._images.image import parse_platform

_SUPPOSITIONS: Mapping[str, Callable[[str, object], object]] = {
    "images_driver": read_driver,
    "images_cuda_version": read_cuda,
    "images_brand": read_brand,
    "images_compute_capability": read_capability,
}
_FAILS = {"false": False, "no": False, "true": True, "yes": True, "strict": True}


def check_report_variables(variables: Mapping[str, object], findings: Findings) -> None:
    _check_files(variables, findings)
    _check_suppositions(variables, findings)
    fail = str(variables.get("images_fail", False)).strip().lower()
    if fail not in _FAILS:
        findings.refuse("gpugate_images_fail", f"{variables['images_fail']!r} is not one of: true, false, strict.")
    # An image that cannot be read is a line in the report, and fails the run only on request.
    note = findings.refuse if _FAILS.get(fail) else findings.warn
    names = _image_names(variables.get("images"), findings)
    check = functools.partial(check_name, in_repo=bool(variables.get("images_repo")))
    checks: list[tuple[str, Callable[[str], object], str]] = [("gpugate_images", check, name) for name in names]
    if "images_platform" in variables:
        checks.append(("gpugate_images_platform", parse_platform, str(variables["images_platform"] or "")))
    for where, read, text in checks:
        try:
            read(text)
        except GpugateError as error:
            note(where, str(error))
    for switch in ("images_tls", "images_read_layers"):
        try:
            boolean(False if variables.get(switch) is None else variables[switch])
        except TypeError:
            note(f"gpugate_{switch}", f"{variables[switch]!r} is neither true nor false.")


def _check_files(variables: Mapping[str, object], findings: Findings) -> None:
    files = {name: variables[name] for name in ("report_json", "report_html", "images_json") if variables.get(name)}
    for name, file in files.items():
        if not isinstance(file, str):
            findings.refuse(f"gpugate_{name}", f"{file!r} is not a file name. Give one, or leave the variable out.")
    if isinstance(files.get("report_json"), str) and files["report_json"] == files.get("report_html"):
        findings.refuse("gpugate_report_html", "is also gpugate_report_json. Give each a file name of its own.")


def _check_suppositions(variables: Mapping[str, object], findings: Findings) -> None:
    read = [n for n, reader in _SUPPOSITIONS.items() if findings.attempt(reader, f"gpugate_{n}", variables.get(n))]
    # Only a warning, since the driver is often passed with -e.
    if read and not variables.get("images_driver"):
        findings.warn(f"gpugate_{read[0]}", "goes with a driver. images.yml needs gpugate_images_driver too.")


def _image_names(value: object, findings: Findings) -> list[str]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value or []
    if isinstance(names, (list, tuple)) and all(isinstance(name, str) for name in names):
        return list(names)
    findings.refuse("gpugate_images", "expected a list of image names, like [ubuntu:24.04].")
    return []

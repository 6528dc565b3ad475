"""The variables of driver.yml, named without their `gpugate_driver_` prefix."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._common.durations import DURATION_ADVICE, read_duration
from . import values
from .findings import Findings, strictly
from .values import DeclarationError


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

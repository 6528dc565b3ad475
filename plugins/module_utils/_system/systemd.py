"""Asking systemd about many units in one call."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from .._base.commands import run
from .._base.errors import GpugateError

Properties = dict[str, list[str]]


def is_running() -> bool:
    return Path("/run/systemd/system").is_dir()


def systemctl(*arguments: str, check: bool = True) -> None:
    run("systemctl", *arguments, timeout=300, check=check)


def act(verb: str, units: Sequence[str]) -> None:
    try:
        if units:
            systemctl(verb, "--", *units)
    except GpugateError as error:
        if masked := re.findall(r"Unit (\S+) is masked", str(error)):
            cure = f"systemctl unmask {' '.join(masked)}"
            raise GpugateError(f"{error} Run `{cure}`, with --runtime if it was masked so, and try again.") from None
        raise


def try_restart(*units: str) -> None:
    """A unit that is stopped, or that a run is stopping, is left to that."""
    systemctl("try-restart", "--job-mode=fail", "--", *units)


def show(patterns: Sequence[str], *properties: str) -> dict[str, Properties]:
    """Return the properties of each unit. A glob matches only the units that are loaded."""
    if not (patterns and is_running()):
        return {}
    return parse_show(run("systemctl", "show", f"--property=Id,{','.join(properties)}", "--", *patterns).stdout)


def parse_show(text: str) -> dict[str, Properties]:
    units = {}
    for block in filter(str.strip, text.split("\n\n")):
        properties: Properties = {}
        for line in block.splitlines():
            key, _separator, value = line.partition("=")
            properties.setdefault(key, []).append(value)
        units[properties["Id"][0]] = properties
    return units


def running_units(*patterns: str) -> set[str]:
    return units_in("active,activating", *patterns)


def units_in(states: str, *patterns: str) -> set[str]:
    if not is_running():
        return set()
    listing = run("systemctl", "list-units", "--plain", "--no-legend", f"--state={states}", "--", *patterns)
    return {line.split()[0] for line in listing.stdout.splitlines() if line.strip()}

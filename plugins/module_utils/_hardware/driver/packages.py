"""Which packages make up a version of the driver. Nothing here runs a package manager."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

from ..._common.errors import GpugateError

# A package's version by its name. One that is only partly installed has an empty version.
Versions = Mapping[str, str]

_OF_THE_DRIVER = re.compile(r"(?!.*container).*(nvidia|cuda-drivers|libcuda|libnv|xnvctrl)")
_DRIVER_VERSION = re.compile(r"[0-9]{3,4}(\.[0-9]+)+")
# These work only at exactly the driver's version. Their names once ended in the branch.
_COMPANION = re.compile(
    r"((?:nvidia|cuda-drivers)-fabric)-?manager(?:-[0-9]+)?|(libnvidia-nscq|nvidia-imex)(?:-[0-9]+)?"
)


class DriverPackages(Protocol):
    def installed(self) -> Versions: ...

    def refresh(self) -> None: ...

    def offered(self, names: Collection[str]) -> Mapping[str, Sequence[str]]: ...

    def rehearse(self, wanted: Versions, driver: str) -> list[str]:
        """Return the packages that an install would remove. Raise GpugateError where it would fail or do harm."""

    def download(self, wanted: Versions, driver: str) -> None: ...

    def install(self, wanted: Versions, driver: str) -> None: ...

    def held(self) -> Collection[str]: ...

    def hold(self, names: Collection[str]) -> None: ...


def is_of_the_driver(name: str) -> bool:
    return _OF_THE_DRIVER.match(name) is not None


def upstream(version: str) -> str:
    return re.split("[-+~]", version.rpartition(":")[2])[0]


def at_version(installed: Versions, driver: str) -> list[str]:
    return sorted(name for name, version in installed.items() if upstream(version) == driver)


def companions(present: Iterable[str], driver: str) -> list[tuple[str, ...]]:
    """Return, for each of the fabric manager's packages that a host has, the names that it may have in `driver`."""
    groups = {}
    for found in filter(None, map(_COMPANION.fullmatch, present)):
        bases = (f"{found[1]}manager", f"{found[1]}-manager") if found[1] else (found[2],)
        groups[bases[0]] = tuple(base + end for base in bases for end in (f"-{driver.partition('.')[0]}", ""))
    return [groups[base] for base in sorted(groups)]


def choose(
    named: Sequence[tuple[str, str]],
    companion_names: Sequence[Sequence[str]],
    driver: str,
    installed: Versions,
    offered: Mapping[str, Sequence[str]],
) -> dict[str, str]:
    """Return the version to have of each package. With nothing `offered`, it succeeds only if all are installed."""
    chosen = {name: _version_of(name, given, driver, installed, offered.get(name, ())) for name, given in named}
    for names in companion_names:
        if chosen.keys().isdisjoint(names):
            fitting = [(name, installed[name]) for name in names if upstream(installed.get(name, "")) == driver]
            fitting += [(name, version) for name in names for version in _fitting(offered.get(name, ()), driver)]
            if not fitting:
                raise GpugateError(
                    f"This host has {names[1]}, which works only at the driver's own version, and no repository "
                    f"offers it at {driver}. Choose a version that has one, or remove the package if it is not needed."
                )
            chosen.update(fitting[:1])
    return chosen


def _version_of(name: str, given: str, driver: str, installed: Versions, offered: Sequence[str]) -> str:
    known = [*filter(None, [installed.get(name)]), *_newest_first(offered)]
    # One that is not numbered like the driver, such as the kernel's headers, is taken as it comes.
    is_numbered_alike = any(_DRIVER_VERSION.fullmatch(upstream(version)) for version in known)
    for version in known:
        if given in (version, version.rpartition(":")[2], upstream(version)):
            return version
        if not given and (upstream(version) == driver or not is_numbered_alike):
            return version
    others = ", ".join(_newest_first(offered)[:8]) or "none"
    raise GpugateError(
        f"No repository offers {name} at {given or driver}. On offer: {others}. "
        "Add the repository or enable the module stream that has it, or correct gpugate_driver_packages."
    )


def _fitting(offered: Sequence[str], driver: str) -> list[str]:
    return [version for version in _newest_first(offered) if upstream(version) == driver]


def _newest_first(versions: Sequence[str]) -> list[str]:
    return sorted(set(versions), key=lambda version: list(map(int, re.findall("[0-9]+", version))), reverse=True)

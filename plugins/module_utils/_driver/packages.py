"""Which packages make up a version of the driver, and how apt and dnf install and hold them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from .._base.commands import run
from .._base.errors import GpugateError
from .._base.files import read_text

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


_UNATTENDED = ("env", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1")
_INSTALL = ("--yes", "--quiet", "--fix-broken", "--allow-downgrades", "--ignore-hold", "--allow-change-held-packages")
# Without it apt would take each dependency at its newest version, and then find that they do not fit.
_PIN = "Package: *nvidia* *cuda* libnv* libxnvctrl*\nPin: version /^([0-9]+:)?{}([-+~]|$)/\nPin-Priority: 1001\n\n"


class AptDriver:
    def __init__(self, scratch: Path, check_mode: bool) -> None:
        self._scratch = scratch
        self._options = ["--option=DPkg::Lock::Timeout=600", "--option=Dpkg::Options::=--force-confold"]
        if check_mode:
            # A preview fetches lists of its own, so that it is true and changes nothing.
            (scratch / "lists/partial").mkdir(parents=True)
            self._options += [f"--option=Dir::State::Lists={scratch}/lists", f"--option=Dir::Cache={scratch}"]

    def installed(self) -> Versions:
        listing = run("dpkg-query", "--show", r"--showformat=${Package} ${db:Status-Status} ${Version}\n").stdout
        rows = (line.split(" ") for line in listing.splitlines())
        return {
            name: version if status == "installed" else ""
            for name, status, version in rows
            if status not in ("not-installed", "config-files")
        }

    def refresh(self) -> None:
        # A repository that fails matters only if it has the driver, which then is found not to be on offer.
        run("apt-get", "update", "--quiet", *self._options, timeout=600, check=False)

    def offered(self, names: Collection[str]) -> Mapping[str, Sequence[str]]:
        versions: dict[str, list[str]] = defaultdict(list)
        for line in run("apt-cache", "madison", *self._options, "--", *names, timeout=300).stdout.splitlines():
            name, version, source = (field.strip() for field in line.split("|", 2))
            versions[name] += [version] if source.endswith("Packages") else []
        return versions

    def rehearse(self, wanted: Versions, driver: str) -> list[str]:
        steps = re.findall(r"^(Inst|Remv) ([^ :]+)", self._apt_get(wanted, driver, "--simulate"), re.MULTILINE)
        held = self.held()
        harmed = [name for verb, name in steps if not is_of_the_driver(name) and (verb == "Remv" or name in held)]
        if harmed:
            raise GpugateError(
                f"apt would remove, or change despite a hold, what is no part of the driver: {', '.join(harmed)}. "
                "Correct gpugate_driver_packages, or do that by hand first."
            )
        return [name for verb, name in steps if verb == "Remv"]

    def download(self, wanted: Versions, driver: str) -> None:
        self._apt_get(wanted, driver, "--download-only")

    def install(self, wanted: Versions, driver: str) -> None:
        # apt refuses to work after dpkg was interrupted. What still fails here, the new packages may replace.
        run(*_UNATTENDED, "dpkg", "--force-confold", "--configure", "--pending", timeout=3600, check=False)
        self.rehearse(wanted, driver)
        self._apt_get(wanted, driver)

    def held(self) -> Collection[str]:
        return run("apt-mark", "showhold").stdout.split()

    def hold(self, names: Collection[str]) -> None:
        run("apt-mark", "hold", "--", *names)

    def _apt_get(self, wanted: Versions, driver: str, *mode: str) -> str:
        preferences = self._scratch / "preferences"
        preferences.write_text(
            _PIN.format(driver.replace(".", "[.]")) + (read_text(Path("/etc/apt/preferences")) or "")
        )
        options = (*_INSTALL, *mode, *self._options, f"--option=Dir::Etc::Preferences={preferences}")
        packages = [f"{name}={version}" for name, version in wanted.items()]
        output = run(*_UNATTENDED, "apt-get", "install", *options, "--", *packages, timeout=3600, check=False)
        if output.code:
            ending = "\n".join((output.stdout + output.stderr).strip().splitlines()[-20:])
            raise GpugateError(f"apt cannot install {', '.join(packages)}:\n{ending}\n")
        return output.stdout


_ROW = r"%{name} %{version}-%{release}\n"
_LOCK = re.compile(r"^(\w\S*)-[0-9]+:\S+$", re.MULTILINE)
_UNLOCKED = "--disableplugin=versionlock"


class DnfDriver:
    def installed(self) -> Versions:
        return dict(_rows(run("rpm", "--query", "--all", f"--queryformat={_ROW}").stdout))

    def refresh(self) -> None:
        run("dnf", "--assumeyes", "--refresh", "makecache", timeout=600, check=False)

    def offered(self, names: Collection[str]) -> Mapping[str, Sequence[str]]:
        versions = defaultdict(list)
        query = ("repoquery", "--assumeyes", "--quiet", _UNLOCKED, f"--queryformat={_ROW}")
        for name, version in _rows(run("dnf", *query, *names, timeout=600).stdout):
            versions[name].append(version)
        return versions

    def rehearse(self, wanted: Versions, driver: str) -> list[str]:
        """dnf removes nothing unless it is told to."""
        self._install(wanted, _UNLOCKED, "--assumeno")
        return []

    def download(self, wanted: Versions, driver: str) -> None:
        self._install(wanted, _UNLOCKED, "--assumeyes", "--downloadonly")

    def install(self, wanted: Versions, driver: str) -> None:
        if locks := [lock for name, lock in self._locks().items() if is_of_the_driver(name)]:
            run("dnf", "versionlock", "delete", *locks, timeout=600)
        self._install(wanted, "--assumeyes")

    def held(self) -> Collection[str]:
        return self._locks().keys()

    def hold(self, names: Collection[str]) -> None:
        run("dnf", "versionlock", "add", *names, timeout=600)

    def _locks(self) -> dict[str, str]:
        output = run("dnf", "--quiet", "--assumeyes", "versionlock", "list", timeout=600, check=False)
        if output.code:
            raise GpugateError(
                f"dnf cannot hold the driver's packages: {output.stderr.strip()} "
                "Install its plugin with `dnf install python3-dnf-plugin-versionlock`."
            )
        return {lock[1]: lock[0] for lock in _LOCK.finditer(output.stdout)}

    def _install(self, wanted: Versions, *options: str) -> None:
        packages = [f"{name}-{version}" for name, version in wanted.items()]
        output = run("dnf", "install", *options, *packages, timeout=3600, check=False)
        said = (output.stdout + output.stderr).strip()
        if output.code and not ("--assumeno" in options and "Operation aborted" in said):
            ending = "\n".join(said.splitlines()[-20:])
            raise GpugateError(f"dnf cannot install {', '.join(packages)}:\n{ending}\n")


def _rows(listing: str) -> list[tuple[str, str]]:
    return re.findall(r"^(\S+) (\S+)$", listing, re.MULTILINE)

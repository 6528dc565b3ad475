"""How apt and dnf offer, rehearse, install and hold the driver's packages.

Ansible's modules for them cannot say what a transaction would bring, nor take pins for one call. An install must be
the very command that was rehearsed, so both are here.
"""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from .._base.commands import Output, run
from .._base.errors import GpugateError
from .._base.files import read_text
from .._cards.machine import read_machine
from .._cards.toolkit import package_manager
from .packages import Offers, Versions, builds_of, is_of_the_driver, parts_of_the_driver


@dataclass(frozen=True)
class Transaction:
    """What a package manager would really do. A package for another processor is called like `name:i386`."""

    installs: Versions = field(default_factory=dict)
    removes: Sequence[str] = ()

    def applied_to(self, installed: Versions) -> Versions:
        kept = {name: version for name, version in installed.items() if name not in self.removes}
        return {**kept, **{name: version for name, version in self.installs.items() if ":" not in name}}


class DriverPackages(Protocol):
    def installed(self) -> Versions: ...

    def refresh(self) -> None: ...

    def offered(self, names: Collection[str]) -> Offers: ...

    def mend(self) -> None:
        """Finish what an interrupted install left half done."""

    def rehearse(self, wanted: Versions, driver: str) -> Transaction: ...

    def download(self, wanted: Versions, driver: str) -> None: ...

    def install(self, wanted: Versions, driver: str) -> None: ...

    def held(self) -> Collection[str]: ...

    def hold(self, names: Collection[str]) -> None: ...

    def release(self, names: Collection[str]) -> None: ...


@contextlib.contextmanager
def driver_packages(check_mode: bool) -> Iterator[DriverPackages]:
    manager = package_manager(read_machine())
    if manager is None or manager.name not in ("apt", "dnf"):
        raise NoManagerError(
            "driver.yml installs with apt or dnf, and this host uses neither. Drain it by gpugate_drain."
        )
    with tempfile.TemporaryDirectory(prefix="gpugate-") as scratch:
        yield AptDriver(Path(scratch), check_mode) if manager.name == "apt" else DnfDriver()


class NoManagerError(GpugateError):
    """The host has neither apt nor dnf."""


_UNATTENDED = ("env", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1")
_INSTALL = ("--yes", "--quiet", "--fix-broken", "--allow-downgrades", "--ignore-hold", "--allow-change-held-packages")
# A version and its priority in `apt-cache policy`, and the places that have it.
_POLICY_ROW = re.compile(r"^ (?:\*\*\*|   ) (\S+) (-?[0-9]+).*\n((?: {6,}.*\n)*)", re.MULTILINE)


class AptDriver:
    def __init__(self, scratch: Path, check_mode: bool) -> None:
        self._scratch = scratch
        self._options = ["--option=DPkg::Lock::Timeout=600", "--option=Dpkg::Options::=--force-confold"]
        if check_mode:
            # A preview fetches lists of its own, so that it is true and changes nothing.
            (scratch / "lists/partial").mkdir(parents=True)
            self._options += [f"--option=Dir::State::Lists={scratch}/lists", f"--option=Dir::Cache={scratch}"]
        self._all_offers: Offers | None = None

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
        self._all_offers = None

    def offered(self, names: Collection[str]) -> Offers:
        """Go by apt's priorities, under which backports come last and a negative pin bars a version."""
        # apt would read a name that it does not know as a regular expression.
        options = (*self._options, "--option=APT::Cmd::Pattern-Only=true")
        policy = run("apt-cache", "policy", *options, "--", *names, timeout=300).stdout if names else ""
        offers = {}
        for name, table in re.findall(r"^(\S+):\n((?: .*\n)*)", policy, re.MULTILINE):
            rows = [row for row in _POLICY_ROW.findall(table) if int(row[1]) >= 0 and " Packages\n" in row[2]]
            offers[name] = [row[0] for row in sorted(rows, key=lambda row: -int(row[1]))]
        return offers

    def mend(self) -> None:
        # What still fails here, the new packages may replace.
        run(*_UNATTENDED, "dpkg", "--force-confold", "--configure", "--pending", timeout=3600, check=False)

    def rehearse(self, wanted: Versions, driver: str) -> Transaction:
        said = self._apt_get(wanted, driver, "--simulate")
        return Transaction(
            dict(re.findall(r"^Inst (\S+) (?:\[\S*\] )?\((\S+)", said, re.MULTILINE)),
            re.findall(r"^(?:Remv|Purg) (\S+)", said, re.MULTILINE),
        )

    def download(self, wanted: Versions, driver: str) -> None:
        self._apt_get(wanted, driver, "--download-only")

    def install(self, wanted: Versions, driver: str) -> None:
        self._apt_get(wanted, driver)

    def held(self) -> Collection[str]:
        return run("apt-mark", "showhold").stdout.split()

    def hold(self, names: Collection[str]) -> None:
        run("apt-mark", "hold", "--", *names)

    def release(self, names: Collection[str]) -> None:
        run("apt-mark", "unhold", "--", *names)

    def _apt_get(self, wanted: Versions, driver: str, *mode: str) -> str:
        preferences = self._scratch / "preferences"
        preferences.write_text(self._pins(wanted, driver) + (read_text(Path("/etc/apt/preferences")) or ""))
        options = (*_INSTALL, *mode, *self._options, f"--option=Dir::Etc::Preferences={preferences}")
        packages = [f"{name}={version}" for name, version in wanted.items()]
        output = run(*_UNATTENDED, "apt-get", "install", *options, "--", *packages, timeout=3600, check=False)
        if output.code:
            raise _failure("apt", packages, output)
        return output.stdout

    def _pins(self, wanted: Versions, driver: str) -> str:
        """Without them apt would take each dependency at its newest version, and then find that they do not fit."""
        if self._all_offers is None:
            known = run("apt-cache", "pkgnames", *self._options, timeout=300).stdout.split()
            # Ubuntu has thousands of packages for single kernels, none numbered like the driver.
            ours = [name for name in known if is_of_the_driver(name) or name.startswith("cuda-compat")]
            self._all_offers = self.offered([name for name in ours if not name.startswith("linux-")])
        return "".join(
            f"Package: {name}:any\nPin: version {version}\nPin-Priority: 1001\n\n"
            for name, versions in self._all_offers.items()
            for version in builds_of(driver, versions, wanted.values())[:1]
        )


_ROW = r"%{name} %{version}-%{release}\n"
_LOCK = re.compile(r"^(\w\S*)-[0-9]+:\S+$", re.MULTILINE)
_UNLOCKED = "--disableplugin=versionlock"
# dnf breaks a row of its table after a long name.
_TABLE_ROW = re.compile(r"^ (\S+)\s+(?:noarch|x86_64|aarch64|ppc64le)\s+(?:[0-9]+:)?(\S+-\S+)\s", re.MULTILINE)
_REPLACED = re.compile(r"^ +replacing +(\S+)\.\w+\s", re.MULTILINE)


class DnfDriver:
    def installed(self) -> Versions:
        return dict(_rows(run("rpm", "--query", "--all", f"--queryformat={_ROW}").stdout))

    def refresh(self) -> None:
        run("dnf", "--assumeyes", "--refresh", "makecache", timeout=600, check=False)

    def offered(self, names: Collection[str]) -> Offers:
        query = ("repoquery", "--assumeyes", "--quiet", _UNLOCKED, f"--queryformat={_ROW}")
        rows = set(_rows(run("dnf", *query, *names, timeout=600).stdout)) if names else set()
        versions = defaultdict(list)
        for name, version in sorted(rows, key=lambda row: list(map(int, re.findall("[0-9]+", row[1]))), reverse=True):
            versions[name].append(version)
        return versions

    def mend(self) -> None:
        """rpm leaves no package half configured."""

    def rehearse(self, wanted: Versions, driver: str) -> Transaction:
        return read_dnf_table(self._install(wanted, _UNLOCKED, "--assumeno"))

    def download(self, wanted: Versions, driver: str) -> None:
        self._install(wanted, _UNLOCKED, "--assumeyes", "--downloadonly")

    def install(self, wanted: Versions, driver: str) -> None:
        # As in the rehearsal, which showed that no other lock is in the way.
        self.release(parts_of_the_driver(self.installed()) | set(filter(is_of_the_driver, self.held())))
        self._install(wanted, "--assumeyes")

    def held(self) -> Collection[str]:
        return self._locks().keys()

    def hold(self, names: Collection[str]) -> None:
        run("dnf", "versionlock", "add", *names, timeout=600)

    def release(self, names: Collection[str]) -> None:
        if locks := [lock for name, lock in self._locks().items() if name in names]:
            run("dnf", "versionlock", "delete", *locks, timeout=600)

    def _locks(self) -> dict[str, str]:
        output = run("dnf", "--quiet", "--assumeyes", "versionlock", "list", timeout=600, check=False)
        if output.code:
            raise GpugateError(
                f"dnf cannot hold the driver's packages: {output.stderr.strip()} "
                "Install its plugin with `dnf install python3-dnf-plugin-versionlock`."
            )
        return {lock[1]: lock[0] for lock in _LOCK.finditer(output.stdout)}

    def _install(self, wanted: Versions, *options: str) -> str:
        packages = [f"{name}-{version}" for name, version in wanted.items()]
        output = run("dnf", "install", *options, *packages, timeout=3600, check=False)
        if output.code and not ("--assumeno" in options and "Operation aborted" in output.stdout + output.stderr):
            raise _failure("dnf", packages, output)
        return output.stdout


def read_dnf_table(said: str) -> Transaction:
    installs: dict[str, str] = {}
    removes = _REPLACED.findall(said)
    for heading, rows in re.findall(r"^(\w[\w /]*):\n((?: .*\n)+)", said, re.MULTILINE):
        if heading.startswith("Removing"):
            removes += dict(_TABLE_ROW.findall(rows))
        elif heading.startswith(("Installing", "Upgrading", "Downgrading")):
            installs.update(_TABLE_ROW.findall(rows))
    return Transaction(installs, [name for name in removes if name not in installs])


def _rows(listing: str) -> list[tuple[str, str]]:
    return re.findall(r"^(\S+) (\S+)$", listing, re.MULTILINE)


def _failure(manager: str, packages: Sequence[str], output: Output) -> GpugateError:
    ending = "\n".join((output.stdout + output.stderr).strip().splitlines()[-20:])
    return GpugateError(f"{manager} cannot install {', '.join(packages)}:\n{ending}\n")

"""The driver's packages on systems with dnf. Its plugin versionlock does the holding."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ..._common.commands import run
from ..._common.errors import GpugateError
from .packages import Versions, is_of_the_driver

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

"""The driver's packages on Debian, Ubuntu and their kin."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ..._common.commands import run
from ..._common.errors import GpugateError
from ..._common.files import read_text
from .packages import Versions, is_of_the_driver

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

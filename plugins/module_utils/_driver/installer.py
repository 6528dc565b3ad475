"""Settling a host's packages, proving that they would give it a driver, and holding them where that is safe."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from .._base.changes import Changes
from .._base.errors import GpugateError
from .._cards.machine import PciCard
from .._declare.variables import DriverRequest
from .boot import Boot, read_module
from .fitness import against_module, against_transaction, against_versions
from .managers import DriverPackages, NoManagerError, Transaction, driver_packages
from .packages import (
    Versions,
    at_version,
    builds_of,
    choose,
    companions,
    is_numbered_like_a_driver,
    module_packages,
    parts_of_the_driver,
    successors,
    upstream,
)

# The packages through which new kernels come.
_KERNEL_METAPACKAGE = re.compile(r"linux-image-(?!unsigned-)[a-z].*|kernel(-64k)?(-core)?")


@dataclass(frozen=True)
class Installer:
    request: DriverRequest
    packages: DriverPackages
    boot: Boot
    # NVIDIA's.
    cards: Sequence[PciCard]

    def wanted(self, former_companions: Sequence[str], refresh: bool) -> Versions:
        """A host that has them all needs no network."""
        named, driver, installed = self.request.packages, self.request.version, self.packages.installed()
        groups = companions([*installed, *former_companions], driver)
        with contextlib.suppress(GpugateError):
            return choose(named, groups, driver, installed, {})
        if refresh:
            self.packages.refresh()
        offered = self.packages.offered([*dict(named), *(name for names in groups for name in names)])
        return choose(named, groups, driver, installed, offered)

    def rehearse(self, wanted: Versions) -> tuple[Versions, Transaction]:
        """Return all that is to be asked for, and what comes of it. Refuse what would leave the host with no driver."""
        driver, installed = self.request.version, self.packages.installed()
        transaction = self.packages.rehearse(wanted, driver)
        if followers := self._followers(wanted, transaction.applied_to(installed), installed):
            # The objections name those that can neither follow nor stay behind.
            with contextlib.suppress(GpugateError):
                transaction = self.packages.rehearse({**wanted, **followers}, driver)
                wanted = {**wanted, **followers}
        refuse(against_transaction(transaction, installed, self.packages.held(), driver, self.boot, self.cards))
        return wanted, transaction

    def against_next_boot(self) -> list[str]:
        driver, kernel = self.request.version, self.boot.next_kernel({})
        return against_versions(self.packages.installed(), driver) or list(
            against_module(read_module(kernel), kernel, driver, self.boot.signing, self.cards)
        )

    def hold(self, changes: Changes) -> None:
        installed, held = self.packages.installed(), self.packages.held()
        if not forbids_holds(installed):
            if loose := sorted(set(at_version(installed, self.request.version)).difference(held)):
                changes.do(f"hold {', '.join(loose)}", self.packages.hold, loose)
        elif not _is_kernel_held(installed, held):
            _release(self.packages, changes)
            changes.warnings.append(
                "This host's kernel modules come prebuilt with each kernel and need the latest driver, so gpugate sets "
                "no hold. An update may bring a newer driver, which works after a reboot. To prevent that, hold the "
                "kernel's metapackage and the driver yourself, or use a DKMS package."
            )

    def _followers(self, wanted: Versions, after: Versions, installed: Versions) -> Versions:
        """Return the successors of the old driver's parts that nothing would move."""
        driver = self.request.version
        left = [name for name in sorted(parts_of_the_driver(installed)) if after.get(name) == installed[name]]
        old = [name for name in left if is_numbered_like_a_driver(after[name]) and upstream(after[name]) != driver]
        groups = [successors(name, driver) for name in old if name not in wanted]
        groups = [names for names in groups if set(at_version(after, driver)).isdisjoint(names)]
        offered = self.packages.offered([name for names in groups for name in names])
        followers: dict[str, str] = {}
        for names in groups:
            builds = [
                (name, each) for name in names for each in builds_of(driver, offered.get(name, ()), wanted.values())
            ]
            followers.update(builds[:1])
        return followers


def refuse(objections: Iterable[str], opening: str = "") -> None:
    if found := list(dict.fromkeys(objections)):
        raise GpugateError(" ".join([opening, *found]).strip())


def forbids_holds(packages: Versions) -> bool:
    """A hold would keep back the next kernel's module, which needs the latest driver, and not the kernel itself."""
    return any(module.comes_with_each_kernel for module in module_packages(packages))


def release_harmful_holds(changes: Changes) -> None:
    with contextlib.suppress(NoManagerError), driver_packages(check_mode=False) as packages:
        installed = packages.installed()
        if forbids_holds(installed) and not _is_kernel_held(installed, packages.held()):
            _release(packages, changes)


def _is_kernel_held(installed: Versions, held: Collection[str]) -> bool:
    kernels = set(filter(_KERNEL_METAPACKAGE.fullmatch, installed))
    return bool(kernels) and kernels.issubset(held)


def _release(packages: DriverPackages, changes: Changes) -> None:
    installed = packages.installed()
    modules = {module.name for module in module_packages(installed)}
    parts = {name for name in parts_of_the_driver(installed) if is_numbered_like_a_driver(installed[name])} | modules
    if harmful := sorted(name for name in packages.held() if name.partition(":")[0] in parts):
        changes.do(f"release the hold on {', '.join(harmful)}", packages.release, harmful)

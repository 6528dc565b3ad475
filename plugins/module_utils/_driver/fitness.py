"""The rules by which packages, or a kernel module, would leave a host with no driver. Each objection has its cure."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from .._cards.machine import PciCard
from .boot import Boot, KernelModule, Signing
from .managers import Transaction
from .packages import (
    ModulePackage,
    Versions,
    branch_of,
    is_of_the_driver,
    module_packages,
    out_of_step,
    parts_of_the_driver,
)


class Generation(NamedTuple):
    name: str
    # Its lowest PCI device id, which is there to read with no driver.
    first_id: int
    first_branch: int = 0
    last_branch: int | None = None
    # Whether it works only with the open kernel modules, or only with the proprietary ones. None: with both.
    needs_open: bool | None = None


# The ids are those of pci.ids. The rest is from NVIDIA's support schedule and its guide to the open modules.
_GENERATIONS = (
    Generation("Kepler or older", 0, last_branch=470, needs_open=False),
    Generation("Maxwell, Pascal or Volta", 0x1340, last_branch=580, needs_open=False),
    Generation("Turing", 0x1E00, 410),
    Generation("Ampere", 0x2080, 450),
    Generation("Turing", 0x2180, 410),
    Generation("Ampere", 0x2200, 450),
    Generation("Hopper", 0x2300, 520),
    Generation("Grace Hopper", 0x2340, 535, needs_open=True),
    Generation("Ampere", 0x2400, 450),
    Generation("Ada", 0x2680, 520),
    Generation("Blackwell or newer", 0x2900, 570, needs_open=True),
)


def unserved_cards(cards: Sequence[PciCard], driver: str, is_open: bool) -> list[str]:
    """A card that NVIDIA's driver does not have now, such as an old one for the console, need not be served."""
    driven = [card for card in cards if card.driver == "nvidia"]
    objections = [_unserved(card, driver, is_open) for card in driven or cards]
    return list(filter(None, objections)) if driven or all(objections) else []


def _unserved(card: PciCard, driver: str, is_open: bool) -> str | None:
    device, branch = int(card.pci_id.partition(":")[2], 16), int(branch_of(driver))
    generation = [each for each in _GENERATIONS if each.first_id <= device][-1]
    which = f"The card at {card.address} is {generation.name}"
    if generation.last_branch and branch > generation.last_branch:
        return f"{which}, which no branch after {generation.last_branch} drives. Lower gpugate_driver_version."
    if branch < generation.first_branch:
        return f"{which}, which no branch before {generation.first_branch} drives. Raise gpugate_driver_version."
    if generation.needs_open not in (None, is_open):
        this, other = ("open", "proprietary") if is_open else ("proprietary", "open")
        return (
            f"{which}, which the {this} kernel modules do not drive. Name the {other} ones in gpugate_driver_packages."
        )
    return None


def against_transaction(
    transaction: Transaction,
    installed: Versions,
    held: Collection[str],
    driver: str,
    boot: Boot,
    cards: Sequence[PciCard],
) -> Iterator[str]:
    parts = parts_of_the_driver(installed)
    touched = [*transaction.removes, *(name for name in transaction.installs if name in held)]
    if harmed := [name for name in touched if not (is_of_the_driver(name) or name.partition(":")[0] in parts)]:
        yield (
            f"The install would remove, or change despite a hold, what is no part of the driver: {', '.join(harmed)}. "
            "Correct gpugate_driver_packages, or do that by hand first."
        )
    after = transaction.applied_to(installed)
    if objections := against_versions(after, driver):
        yield from objections
        return
    modules = [module for module in module_packages(after) if module.branch == branch_of(driver)]
    # Debian's two kinds install side by side, and either may be the one that loads.
    for is_open in sorted({module.is_open for module in modules}):
        yield from unserved_cards(cards, driver, is_open)
    yield from _against_module_packages(modules, transaction.installs, driver, boot)


def against_versions(packages: Versions, driver: str) -> list[str]:
    others = ", ".join(f"{name} {version}" for name, version in out_of_step(packages, driver).items())
    objection = (
        f"The host would have {others}, and not {driver}. If a package that you name only leads to those, as the last "
        "ones of Ubuntu's branches do, declare their version. Otherwise add them to gpugate_driver_packages, or "
        "remove them."
    )
    return [objection] if others else []


def _against_module_packages(
    modules: Sequence[ModulePackage], installs: Versions, driver: str, boot: Boot
) -> Iterator[str]:
    kernel = boot.next_kernel(installs)
    built_here = [module.name for module in modules if module.is_built_here]
    has_prebuilt = any(module.serves(kernel) for module in modules if not module.is_built_here)
    has_headers = boot.has_headers(kernel, installs)
    # What DKMS builds is loaded in place of a prebuilt module.
    if built_here and (has_headers or not has_prebuilt) and boot.signing and not boot.signing.trusts_dkms:
        yield (
            f"This host loads only signed modules (Secure Boot), and {built_here[0]} builds one with a key that it "
            f"does not trust. {_enrolling(boot.signing)} On Ubuntu you can name the signed modules instead: "
            f"linux-modules-nvidia-{branch_of(driver)}-..., with nvidia-headless-no-dkms-{branch_of(driver)}-..."
        )
    if built_here and not (has_headers or has_prebuilt):
        yield (
            f"{built_here[0]} cannot build its module for {kernel}, the kernel that boots next, without its headers. "
            f"Add linux-headers-{kernel} to gpugate_driver_packages, or kernel-devel on RHEL. A metapackage such as "
            "linux-headers-amd64 or linux-headers-generic brings those of later kernels too."
        )
    if not (built_here or has_prebuilt):
        yield (
            f"No package would bring the module of driver {driver} for {kernel}, the kernel that boots next. "
            "Add a DKMS package, or the prebuilt module for that kernel, to gpugate_driver_packages."
        )


def against_module(
    module: KernelModule | None, kernel: str, driver: str, signing: Signing | None, cards: Sequence[PciCard]
) -> Iterator[str]:
    """`module` is what `kernel` would load."""
    # RHEL links a module into each kernel that keeps its interface.
    is_for_it = module is not None and (module.kernel == kernel or "/weak-updates/" in module.file)
    if module is None or module.version != driver or not is_for_it:
        has = (
            f"has a module of driver {module.version}, built for {module.kernel}" if module else "has no NVIDIA module"
        )
        yield (
            f"{kernel}, the kernel that boots next, {has}, and needs its own of {driver}. With DKMS, install that "
            f"kernel's headers, and run `dkms autoinstall -k {kernel}`, which names the log of a build that fails. "
            "Otherwise install the prebuilt module for that kernel."
        )
        return
    yield from unserved_cards(cards, driver, module.is_open)
    if signing and not _is_trusted(module, signing):
        signed = f"is signed by {module.signer}, which it does not trust" if module.signer else "is not signed"
        yield (
            f"This host loads only signed modules (Secure Boot), and {module.file} {signed}. "
            f"{_enrolling(signing)} Then build the module anew. A prebuilt one needs its maker's key enrolled."
        )


def _is_trusted(module: KernelModule, signing: Signing) -> bool:
    if not (module.signer and module.serial):
        return False
    if module.serial in signing.dkms_certificate:
        return signing.trusts_dkms
    # A distribution builds into each kernel the key of the modules that it ships for it.
    is_shipped = f"/{module.kernel}/kernel/" in module.file
    return is_shipped or module.serial in signing.enrolled or f" {module.signer}: " in signing.kernel_keys


def _enrolling(signing: Signing) -> str:
    making = "" if signing.dkms_certificate else "Make DKMS's key with `dkms generate_mok`. "
    return f"{making}Enrol it with `mokutil --import {signing.dkms_certificate_path}` and a reboot at the console."

"""What the names of NVIDIA's packages mean, and which version of each makes up a driver."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from .._base.errors import GpugateError
from .._base.versions import parse_version

# A package's version by its name. One that is only partly installed has an empty version.
Versions = Mapping[str, str]
# Each package's versions, the one that the package manager prefers first.
Offers = Mapping[str, Sequence[str]]

# Ubuntu has kernels of the flavour `nvidia`, and libnvme is for disks.
_OF_THE_DRIVER = re.compile(
    r"linux-(modules|objects|signatures)-nvidia-"
    r"|(?!linux-|.*container).*(nvidia|cuda-drivers|libcuda|libnv(?!me)|xnvctrl|nvlink)"
)
_DRIVER_VERSION = re.compile(r"[0-9]{3,4}(\.[0-9]+)+")
_BRANCH = re.compile(r"-[0-9]{3}(?=-|$)")
# These work only at exactly the driver's version. Their names once had the branch in them.
_COMPANION = re.compile(
    r"(nvidia|cuda-drivers)-fabric-?manager(-dev|-devel)?|libnvidia-nscq|nvidia-imex|libnvsdm(-dev|-devel)?|nvlink[0-9]+"
)
# So do these, by what they bring. Others, such as nvidia-modprobe and nvidia-settings, serve any version.
_CORE = {
    "kernel module": re.compile(r"(?!.*no-dkms).*(dkms|kmod|nvidia-(open-)?kernel-(common|open))"),
    "CUDA library": re.compile(r"libcuda1|libnvidia-(compute|.*cuda1)|.*nvidia(-driver)?-cuda-libs"),
    "nvidia-smi": re.compile(r"nvidia-(.*smi|utils|driver-cuda$)"),
}
_UBUNTU_MODULE = re.compile(r"linux-modules-nvidia-([0-9]{3})(?:-server)?(?:-open)?-(.+)")
_RHEL_MODULE = re.compile(r"kmod-nvidia(?:-open)?-[0-9.]+-([0-9]+\.[0-9]+\.[0-9]+-[0-9.]+)")
_OTHER_MODULE = re.compile(r"(?!.*no-dkms).*dkms|a?kmod-nvidia|nvidia-(open-)?kernel(-open)?(-[0-9]+\..*)?$")


@dataclass(frozen=True)
class ModulePackage:
    """A package that brings the kernel module."""

    name: str
    branch: str

    @property
    def is_open(self) -> bool:
        return "open" in self.name.split("-")

    @property
    def is_built_here(self) -> bool:
        return "dkms" in self.name or self.name.startswith("akmod-")

    @property
    def comes_with_each_kernel(self) -> bool:
        return not self.is_built_here and self.name.startswith(("linux-modules-", "kmod-"))

    def serves(self, kernel: str) -> bool:
        """Tell whether a prebuilt one may be for that release. A name need not say."""
        if found := _UBUNTU_MODULE.fullmatch(self.name):
            return found[2] == kernel
        found = _RHEL_MODULE.fullmatch(self.name)
        return not found or kernel.startswith(f"{found[1]}.")


def module_packages(packages: Versions) -> list[ModulePackage]:
    modules = []
    for name, version in sorted(packages.items()):
        if found := _UBUNTU_MODULE.fullmatch(name):
            modules.append(ModulePackage(name, found[1]))
        elif is_of_the_driver(name) and is_numbered_like_a_driver(version) and _OTHER_MODULE.match(name):
            modules.append(ModulePackage(name, branch_of(upstream(version))))
    return modules


def is_of_the_driver(name: str) -> bool:
    return _OF_THE_DRIVER.match(name) is not None


def parts_of_the_driver(installed: Versions) -> set[str]:
    """What shares a version with one of NVIDIA's packages is a part too, whatever it is called."""
    named = set(filter(is_of_the_driver, installed))
    drivers = {upstream(installed[name]) for name in named if is_numbered_like_a_driver(installed[name])}
    return named | {name for name, version in installed.items() if upstream(version) in drivers}


def upstream(version: str) -> str:
    return re.split("[-+~]", version.rpartition(":")[2])[0]


def branch_of(driver: str) -> str:
    return driver.partition(".")[0]


def is_numbered_like_a_driver(version: str) -> bool:
    return _DRIVER_VERSION.fullmatch(upstream(version)) is not None


def at_version(installed: Versions, driver: str) -> list[str]:
    return sorted(name for name, version in installed.items() if upstream(version) == driver)


def out_of_step(packages: Versions, driver: str) -> dict[str, str]:
    """Return the packages that must have the driver's version, and give the host another.

    Of several that do one job, the newest counts: Ubuntu ends a branch with empty packages that pull in a later one.
    """
    newest = {}
    numbered = [name for name in packages if is_of_the_driver(name) and is_numbered_like_a_driver(packages[name])]
    for name in sorted(numbered, key=lambda name: parse_version(upstream(packages[name])) or ()):
        if job := _companion(name) or next((job for job, names in _CORE.items() if names.match(name)), None):
            newest[job] = name
    return {name: packages[name] for name in sorted(newest.values()) if upstream(packages[name]) != driver}


def successors(name: str, driver: str) -> tuple[str, ...]:
    """Return the names that a package may have in `driver`, whose branch may be in them or not."""
    plain, branch = _BRANCH.sub("", name), f"-{branch_of(driver)}"
    return tuple(dict.fromkeys([_BRANCH.sub(branch, name) if plain != name else plain + branch, plain]))


def companions(present: Iterable[str], driver: str) -> list[tuple[str, ...]]:
    """Return, for each of the NVLink fabric's packages that a host has, the names that it may have in `driver`."""
    return [
        tuple(dict.fromkeys(successors(base, driver) + successors(base.replace("fabric", "fabric-"), driver)))
        for base in sorted(set(filter(None, map(_companion, present))))
    ]


def _companion(name: str) -> str | None:
    plain = _BRANCH.sub("", name).replace("fabric-", "fabric")
    return plain if _COMPANION.fullmatch(plain) else None


def choose(
    named: Sequence[tuple[str, str]],
    companion_names: Sequence[Sequence[str]],
    driver: str,
    installed: Versions,
    offered: Offers,
) -> dict[str, str]:
    """Return the version to have of each package. With nothing `offered`, it succeeds only if all are installed."""
    kin = {*(given for _name, given in named), *(installed[name] for name in at_version(installed, driver))}
    chosen = {name: _version_of(name, given, driver, installed, offered.get(name, ()), kin) for name, given in named}
    for names in companion_names:
        if chosen.keys().isdisjoint(names):
            fitting = [(name, installed[name]) for name in names if upstream(installed.get(name, "")) == driver]
            fitting += [(name, version) for name in names for version in builds_of(driver, offered.get(name, ()), kin)]
            if not fitting:
                raise GpugateError(
                    f"This host has {names[1]}, which works only at the driver's own version, and no repository "
                    f"offers it at {driver}. Choose a version that has one, or remove the package if it is not needed."
                )
            chosen.update(fitting[:1])
    return chosen


def builds_of(driver: str, offered: Sequence[str], kin: Collection[str]) -> list[str]:
    """A driver's packages need each other's exact build, so one that others have, `kin`, comes first."""
    return sorted((version for version in offered if upstream(version) == driver), key=lambda each: each not in kin)


def _version_of(
    name: str, given: str, driver: str, installed: Versions, offered: Sequence[str], kin: Collection[str]
) -> str:
    present, on_offer = [*filter(None, [installed.get(name)])], [*builds_of(driver, offered, kin), *offered]
    # Ubuntu's modules are numbered like their kernel, and only the latest are built from the latest driver.
    known = [*on_offer, *present] if _UBUNTU_MODULE.fullmatch(name) else [*present, *on_offer]
    # One that is not numbered like the driver, such as the kernel's headers, is taken as it comes.
    is_numbered_alike = any(map(is_numbered_like_a_driver, known))
    for version in known:
        if given in (version, version.rpartition(":")[2], upstream(version)):
            return version
        if not given and (upstream(version) == driver or not is_numbered_alike):
            return version
    raise GpugateError(
        f"No repository offers {name} at {given or driver}. On offer: {', '.join(offered[:8]) or 'none'}. Add the "
        "repository, enable the module stream or lift the pin that keeps it away, or correct gpugate_driver_packages."
    )

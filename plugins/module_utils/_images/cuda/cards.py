"""A card and its driver: the host's side of every CUDA question."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..._base.versions import Version, leading_version, parse_version
from ..._cards.gpu import OK, WORKING
from .tables import BRANDS, NATIVE_DRIVERS, OTHER_CEILINGS, Drivers

_ARCHITECTURE_ALIASES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Card:
    """An empty field is a fact that nobody supplied. Only an AMD card has a `target`, such as `gfx90a`."""

    name: str = ""
    driver: str = ""
    ceiling: Version = ()
    brand: str = ""
    capability: Version = ()
    wsl: bool = False
    architecture: str = ""
    target: str = ""

    @property
    def driver_number(self) -> Version:
        return parse_version(self.driver) or ()

    def pick(self, drivers: Drivers) -> str:
        return drivers.windows if self.wsl else drivers.linux


def architecture_name(machine: str) -> str:
    """Return Docker's name for a processor, given that or uname's."""
    return _ARCHITECTURE_ALIASES.get(machine, machine)


def requirement_brand(text: str) -> str | None:
    """Return the NVIDIA_REQUIRE_* name of a brand, given that name or nvidia-smi's, in any case and spacing."""
    wanted = _squeezed(text)
    return next((name for shown, name in BRANDS.items() if wanted in (_squeezed(shown), _squeezed(name))), None)


def _squeezed(text: str) -> str:
    return "".join(text.split()).lower()


def driver_ceiling(driver: Version, wsl: bool = False) -> Version:
    """Return the newest CUDA that a driver runs natively, or () where the table lacks its branch."""
    if not driver:
        return ()
    # Windows numbers run on past their branch: 536.25 and 537.13 both belong to branch 535.
    branch = driver[0] - driver[0] % 5 if wsl else driver[0]
    releases = (cuda for cuda, first in NATIVE_DRIVERS.items() if leading_version(first.linux)[0] == branch)
    return next(releases, OTHER_CEILINGS.get(branch, ()))


def recorded_cards(gpus: Iterable[Mapping[str, Any]], platform: str, machine: str = "") -> list[Card]:
    """Return the distinct cards among an inventory's entries: NVIDIA's, and AMD's whose target is recorded."""
    cards = (_recorded_card(gpu, platform == "wsl", architecture_name(machine)) for gpu in gpus)
    return list(dict.fromkeys(filter(None, cards)))


def _recorded_card(gpu: Mapping[str, Any], wsl: bool, architecture: str) -> Card | None:
    def text(key: str) -> str:
        return str(gpu.get(key) or "")

    if text("vendor") != "nvidia":
        return Card(text("name"), architecture=architecture, target=text("target")) if text("target") else None
    working = gpu.get("state", OK) in WORKING
    driver = (parse_version(text("driver_version")) or ()) if working else ()
    ceiling = leading_version(text("cuda_version")) if working else ()
    return Card(
        name=text("name"),
        driver=text("driver_version") if driver else "",
        ceiling=ceiling or driver_ceiling(driver, wsl),
        brand=(requirement_brand(text("brand")) or "Unknown") if text("brand") else "",
        capability=leading_version(text("compute_capability")),
        wsl=wsl,
        architecture=architecture,
    )

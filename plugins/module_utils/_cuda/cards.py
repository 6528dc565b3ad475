"""A card and its driver: the host's side of every CUDA question."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .._common.versions import Version, leading_version, parse_version
from .tables import BRANDS, NATIVE_DRIVERS, Drivers


@dataclass(frozen=True)
class Card:
    """An empty field is a fact that nobody supplied."""

    name: str = ""
    driver: str = ""
    ceiling: Version = ()
    brand: str = ""
    capability: Version = ()
    wsl: bool = False

    @property
    def driver_number(self) -> Version:
        return parse_version(self.driver) or ()

    def pick(self, drivers: Drivers) -> str:
        return drivers.windows if self.wsl else drivers.linux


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
    return next((cuda for cuda, first in NATIVE_DRIVERS.items() if leading_version(first.linux)[0] == branch), ())


def recorded_cards(gpus: Iterable[Mapping[str, Any]], platform: str) -> list[Card]:
    """Return the distinct NVIDIA cards among an inventory's entries."""
    return list(dict.fromkeys(_recorded_card(gpu, platform == "wsl") for gpu in gpus if gpu.get("vendor") == "nvidia"))


def _recorded_card(gpu: Mapping[str, Any], wsl: bool) -> Card:
    def text(key: str) -> str:
        return str(gpu.get(key) or "")

    working = gpu.get("state", "ok") == "ok"
    driver = (parse_version(text("driver_version")) or ()) if working else ()
    ceiling = leading_version(text("cuda_version")) if working else ()
    return Card(
        name=text("name"),
        driver=text("driver_version") if driver else "",
        ceiling=ceiling or driver_ceiling(driver, wsl),
        brand=(requirement_brand(text("brand")) or "Unknown") if text("brand") else "",
        capability=leading_version(text("compute_capability")),
        wsl=wsl,
    )

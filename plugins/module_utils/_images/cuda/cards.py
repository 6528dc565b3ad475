"""A card and its driver, as a host recorded them or as people suppose them: the host's side of every CUDA question."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._base.errors import GpugateError
from ..._base.text import excerpt
from ..._base.versions import Version, leading_version, parse_version
from ..._cards.gpu import OK, WORKING
from .tables import BRANDS, NATIVE_DRIVERS, OTHER_CEILINGS, Drivers

_ARCHITECTURE_ALIASES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class HostCard:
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


def cards_of(inventories: Iterable[Mapping[str, Any]]) -> list[HostCard]:
    """Return the distinct cards of several hosts."""
    cards = []
    for inventory in inventories:
        gpus = inventory.get("gpus")
        if not isinstance(gpus, list) or not all(isinstance(gpu, dict) for gpu in gpus):
            raise GpugateError("An inventory has no list of gpus. Pass the `inventory` that gpu_inventory returns.")
        cards += recorded_cards(gpus, inventory.get("platform", "native"), inventory.get("machine") or "")
    return list(dict.fromkeys(cards))


def recorded_cards(gpus: Iterable[Mapping[str, Any]], platform: str, machine: str = "") -> list[HostCard]:
    """Return the distinct cards among an inventory's entries: NVIDIA's, and AMD's whose target is recorded."""
    cards = (_recorded_card(gpu, platform == "wsl", architecture_name(machine)) for gpu in gpus)
    return list(dict.fromkeys(filter(None, cards)))


def _recorded_card(gpu: Mapping[str, Any], wsl: bool, architecture: str) -> HostCard | None:
    def text(key: str) -> str:
        return str(gpu.get(key) or "")

    if text("vendor") != "nvidia":
        return HostCard(text("name"), architecture=architecture, target=text("target")) if text("target") else None
    working = gpu.get("state", OK) in WORKING
    driver = (parse_version(text("driver_version")) or ()) if working else ()
    ceiling = leading_version(text("cuda_version")) if working else ()
    return HostCard(
        name=text("name"),
        driver=text("driver_version") if driver else "",
        ceiling=ceiling or driver_ceiling(driver, wsl),
        brand=(requirement_brand(text("brand")) or "Unknown") if text("brand") else "",
        capability=leading_version(text("compute_capability")),
        wsl=wsl,
        architecture=architecture,
    )


@dataclass(frozen=True)
class Supposition:
    driver: str = ""
    ceiling: Version = ()
    brand: str = ""
    capability: Version = ()

    @property
    def names_driver(self) -> bool:
        return bool(self.driver or self.ceiling)

    @property
    def names_card(self) -> bool:
        return bool(self.brand or self.capability)

    def applied_to(self, cards: Sequence[HostCard]) -> list[HostCard]:
        """The driver's facts are replaced as a whole, and so are the card's, so that two machines never mix."""
        if self.names_driver:
            number = parse_version(self.driver) or ()
            cards = [
                card
                if card.target
                else replace(card, driver=self.driver, ceiling=self.ceiling or driver_ceiling(number, card.wsl))
                for card in cards
            ]
        if self.names_card:
            cards = [replace(card, name="", brand=self.brand, capability=self.capability, target="") for card in cards]
        return list(dict.fromkeys(cards))


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()


def _refusal(name: str, value: object, expected: str) -> GpugateError:
    return GpugateError(f"{name} is '{excerpt(_text(value))}', which is not {expected}.")


def _unquoted(name: str, value: object) -> GpugateError:
    return GpugateError(f"{name} is the number {value}, which YAML also makes of {value}0. Put the version in quotes.")


def read_cuda(name: str, value: object) -> Version:
    text = _text(value)
    if not text:
        return ()
    version = parse_version(text.lower().removeprefix("cuda").strip().removeprefix("v"))
    if not version or len(version) < 2 or version[0] > 99:
        raise _refusal(name, value, "a CUDA version with its minor, such as '12.6'")
    if isinstance(value, float) and version[1] == 1:
        raise _unquoted(name, value)
    return version[:2]


def read_driver(name: str, value: object) -> str:
    text = _text(value).lower().removeprefix("r").removeprefix("v")
    version = parse_version(text)
    if _text(value) and (not version or version[0] < 100):
        raise _refusal(name, value, "a driver version such as '535.154.05', or a branch such as 535")
    if isinstance(value, float) and len(text.partition(".")[2]) == 1:
        raise _unquoted(name, value)
    return text


def read_brand(name: str, value: object) -> str:
    brand = requirement_brand(_text(value))
    if _text(value) and not brand:
        raise _refusal(name, value, f"a Product Brand as `nvidia-smi -q` prints it: {', '.join(BRANDS)}")
    return brand or ""


def read_machine(value: object) -> str:
    architecture = architecture_name(_text(value).lower())
    if architecture not in ("", "amd64", "arm64", "ppc64le"):
        raise _refusal("machine", value, "x86_64, aarch64 or ppc64le")
    return architecture


def read_capability(name: str, value: object) -> Version:
    text = _text(value).lower()
    digits = text.removeprefix("sm_")
    version = parse_version(f"{digits[:-1]}.{digits[-1:]}" if digits != text else text)
    if text and (not version or len(version) != 2):
        raise _refusal(name, value, "a compute capability such as '7.5'")
    return version or ()

"""Facts about a driver or a card as people type them, laid over what a host recorded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._base.errors import GpugateError
from ..._base.text import excerpt
from ..._base.versions import Version, parse_version
from .cards import Card, architecture_name, driver_ceiling, requirement_brand
from .tables import BRANDS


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

    def applied_to(self, cards: Sequence[Card]) -> list[Card]:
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

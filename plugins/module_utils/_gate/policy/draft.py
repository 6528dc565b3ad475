"""A container while it is judged: what will be forwarded, what was wrong, and what its maker is told."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

from ..._common.port_ranges import Range
from .refusal import Faults
from .settings import Settings

OR_TRANSLATE = "The operator can have it translated, with `stock_flags: translate`."


class Lookups(NamedTuple):
    """What the rules may ask of the host. Each is called only for a request that needs it."""

    # The inventory's cards
    gpus: Callable[[], Sequence[Mapping[str, Any]]] = tuple
    # The ports that an image exposes
    exposed_ports: Callable[[str], Iterable[str]] = lambda _image: ()
    # A free host port within each range, other than some that are named. None where nobody can tell.
    choose_ports: Callable[[list[Range], list[int]], list[str] | None] = lambda _limits, _named: None
    exists: Callable[[str], bool] = lambda _path: True


@dataclass
class Draft:
    document: dict[str, Any]
    settings: Settings
    faults: Faults
    warnings: list[str] = field(default_factory=list)

    @property
    def host_config(self) -> dict[str, Any]:
        host_config: dict[str, Any] = self.document.setdefault("HostConfig", {})
        return host_config

    def variable(self, name: str) -> str | None:
        entries = (entry.partition("=") for entry in reversed(self.document.get("Env", [])))
        return next((value for key, is_set, value in entries if key == name and is_set), None)

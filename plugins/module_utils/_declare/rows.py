"""What a row of the table of variables is, and how typed values become the table's dataclasses."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar, cast

from . import values
from .findings import Findings

T = TypeVar("T")

PREFIX = "gpugate_"


class Kind(NamedTuple):
    # It takes the value, its place and the findings. It returns what it could read, or None.
    gather: Callable[[Any, str, Findings], Any]
    # For a role's argument spec. Ansible's check of this type must pass whatever `gather` accepts.
    ansible_type: str
    choices: tuple[str, ...] = ()


def one(read: Callable[..., object], ansible_type: str = "str", **terms: object) -> Kind:
    return Kind(lambda value, where, findings: findings.attempt(partial(read, **terms), value, where), ansible_type)


def one_of(*choices: str) -> Kind:
    return one(values.choice, choices=choices)._replace(choices=choices)


def several(
    read: Callable[[Any, str], Any], tidy: Callable[[Iterable[Any]], object] = tuple, split: str = r",\s"
) -> Kind:
    """`split` holds the characters that may part the entries in one text."""

    def gather(value: object, where: str, findings: Findings) -> object:
        return tidy(findings.each(values.entries(value, split) if split else value, where, read))

    return Kind(gather, "list")


def read_elsewhere(ansible_type: str) -> Kind:
    """Its reader needs the table, or a later package."""
    return Kind(lambda value, _where, _findings: value, ansible_type)


class Row(NamedTuple):
    kind: Kind
    default: Any
    # In Markdown. Links are relative to docs/reference/.
    meaning: str
    # As it is typed, less the prefix. A key inside another has a dot.
    name: str = ""
    # What the manual gives as the default, where that is no plain value.
    shown: str = ""
    # The roles, and other parts of playbooks, that read it. PLAYBOOKS has their names.
    read_by: str = ""
    since: str = ""
    # The attribute that holds it.
    field: str = ""
    # Its texts may hold a password.
    is_secret: bool = False
    prefix: str = PREFIX

    @property
    def variable(self) -> str:
        return self.prefix + self.name

    @property
    def typed_default(self) -> object:
        """The default as it could be typed. None where that is by leaving it out."""
        if self.shown or self.default in ("", {}):
            return None
        return list(self.default) if isinstance(self.default, tuple) else self.default

    def gather(self, value: object, findings: Findings, where: str = "") -> Any:
        """Return the default for no value, and None for one that is refused."""
        return self.default if value in (None, "") else self.kind.gather(value, where or self.variable, findings)


def row(kind: Kind, default: object, meaning: str, **more: Any) -> Any:
    """Make a field of a dataclass. `more` holds the other attributes of a Row."""
    metadata = {"row": Row(kind, default, meaning, **more)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@cache
def rows_of(section: Any) -> dict[str, Row]:
    """A row takes its name from its field, and `READ_BY` and `SINCE` from the class that has it."""
    rows = {}
    for field in (field for field in dataclasses.fields(section) if field.metadata):
        owner = next(base for base in section.__mro__ if field.name in vars(base).get("__annotations__", ()))
        own: Row = field.metadata["row"]
        name, read_by = own.name or field.name, f"{vars(owner).get('READ_BY', '')} {own.read_by}"
        since = own.since or vars(owner).get("SINCE", "1.0.0")
        rows[name] = own._replace(name=name, field=field.name, read_by=read_by, since=since)
    return rows


def gather_rows(section: Any, typed: Mapping[str, object], findings: Findings) -> dict[str, Any]:
    return {name: each.gather(typed.get(name), findings) for name, each in rows_of(section).items()}


def filled(section: type[T], read: Mapping[str, object], **more: object) -> T:
    """Return the section with the values that were read, by name. One that was refused keeps its default."""
    given = {each.field: read[name] for name, each in rows_of(cast(Any, section)).items() if read.get(name) is not None}
    return section(**{**given, **more})

"""The folders that a repo may bind, and the reserved volumes that stand for them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

RESERVED_PREFIX = "gpugate-bind"

_FORMAT = 1
# No escaped path holds this, since its underscores are followed by two hexadecimal digits.
_EDITION_MARK = "_v"
# The end of the name of a volume for a writable path or a home.
_TERMS = re.compile(r"_v[0-9a-f]*(?P<writable>-w)?(?:-u(?P<owner>[0-9]+))?$")


class RootFacts(NamedTuple):
    """What the warden sees of a root. The gate's sandbox hides most of them."""

    # It changes with the folder and with the mounts below it. The engine mounts a volume once for all its containers.
    edition: str = ""
    # The mount points below it, relative to it.
    mounts: tuple[str, ...] = ()
    # Of a writable path or a home, whose root is its real path: how the inventory or the account spells it.
    listed_as: str = ""
    is_writable: bool = False
    # Of a home.
    owner: int | None = None
    # Why it is closed at present, with the cure.
    obstacle: str = ""
    # Of the workspace.
    group: int | None = None


def facts_document(facts: Mapping[str, RootFacts]) -> dict[str, Any]:
    return {"format": _FORMAT, "roots": {root: each._asdict() for root, each in facts.items()}}


def parse_facts(document: Any) -> dict[str, RootFacts]:
    """Raise ValueError unless it is understood."""
    try:
        roots = document["roots"] if document["format"] == _FORMAT else {}
        return {
            root: RootFacts(
                str(each["edition"]),
                tuple(map(str, each["mounts"])),
                **{key: each[key] for key in RootFacts._fields[2:] if key in each},
            )
            for root, each in roots.items()
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(error) from None


def is_reserved(volume: str) -> bool:
    return volume.startswith(RESERVED_PREFIX)


def reserved_volume(root: str, edition: str = "") -> str:
    """Distinct roots get distinct names, because the engine keeps the options that a volume was first given."""
    escaped = re.sub(rb"[^a-zA-Z0-9/-]", lambda match: b"_%02x" % match[0][0], root.encode())
    return RESERVED_PREFIX + escaped.decode().replace("/", ".") + (edition and _EDITION_MARK + edition)


def with_terms(edition: str, is_writable: bool, owner: int | None) -> str:
    """A volume's name carries its terms, so that they follow it into every container that inherits it."""
    return edition + ("-w" if is_writable else "") + ("" if owner is None else f"-u{owner}")


def is_for_writing(volume: str) -> bool:
    """The workspace's volume does not say so."""
    terms = _TERMS.search(volume)
    return bool(terms and terms["writable"])


def owner_of(volume: str) -> int | None:
    """Return the uid whose home a volume is."""
    terms = _TERMS.search(volume) if is_reserved(volume) else None
    return int(terms["owner"]) if terms and terms["owner"] else None


def root_of(volume: str) -> str:
    escaped = volume.removeprefix(RESERVED_PREFIX).partition(_EDITION_MARK)[0].replace(".", "/").encode()
    return re.sub(rb"_([0-9a-f]{2})", lambda match: bytes.fromhex(match[1].decode()), escaped).decode(errors="replace")

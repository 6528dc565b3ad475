"""The folders that a repo may bind, and the reserved volumes that stand for them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

RESERVED_PREFIX = "gpugate-bind"

_FORMAT = 1
# No escaped path holds this, since its underscores are followed by two hexadecimal digits.
_EDITION_MARK = "_v"


class RootFacts(NamedTuple):
    """What the warden sees of a root. The gate's sandbox hides most of them."""

    # It changes with the folder and with the mounts below it. The engine mounts a volume once for all its containers.
    edition: str = ""
    # The mount points below it, relative to it.
    mounts: tuple[str, ...] = ()


def facts_document(facts: Mapping[str, RootFacts]) -> dict[str, Any]:
    return {"format": _FORMAT, "roots": {root: each._asdict() for root, each in facts.items()}}


def parse_facts(document: Any) -> dict[str, RootFacts]:
    """Raise ValueError unless it is understood."""
    try:
        roots = document["roots"] if document["format"] == _FORMAT else {}
        return {root: RootFacts(str(each["edition"]), tuple(map(str, each["mounts"]))) for root, each in roots.items()}
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(error) from None


def is_reserved(volume: str) -> bool:
    return volume.startswith(RESERVED_PREFIX)


def reserved_volume(root: str, edition: str = "") -> str:
    """Distinct roots get distinct names, because the engine keeps the options that a volume was first given."""
    escaped = re.sub(rb"[^a-zA-Z0-9/-]", lambda match: b"_%02x" % match[0][0], root.encode())
    return RESERVED_PREFIX + escaped.decode().replace("/", ".") + (edition and _EDITION_MARK + edition)


def root_of(volume: str) -> str:
    escaped = volume.removeprefix(RESERVED_PREFIX).partition(_EDITION_MARK)[0].replace(".", "/").encode()
    return re.sub(rb"_([0-9a-f]{2})", lambda match: bytes.fromhex(match[1].decode()), escaped).decode(errors="replace")

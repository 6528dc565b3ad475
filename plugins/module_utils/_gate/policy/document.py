"""JSON bodies, read strictly enough that the engine cannot read the gate's copy in another way."""

from __future__ import annotations

import json
import math
from typing import Any

from .limits import MAX_JSON_DEPTH
from .refusal import Refusal, quoted

_LONGEST_NUMBER = 32


def decode(body: bytes) -> dict[str, Any]:
    """Return the one JSON object in `body`. No body and `null` are both the empty object, as they are to the engine."""
    try:
        document = _DECODER.decode(body.decode()) if body.strip() else None
    except RecursionError:
        raise _too_deep() from None
    except UnicodeDecodeError:
        raise _malformed("it is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise _malformed(f"{error.msg} at character {error.pos}") from None
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise _malformed("it is another kind of value")
    _check_depth(document)
    return document


def encode(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            # The engine would merge the two values, where most parsers keep the last.
            raise Refusal(f"the key {quoted(key)} appears twice. Send it once.", 400)
        members[key] = value
    return members


def _integer(text: str) -> int:
    if len(text) > _LONGEST_NUMBER:
        raise _malformed("a number is out of range")
    return int(text)


def _real(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise _malformed("a number is out of range")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer, parse_float=_real, parse_constant=_real)


def _check_depth(document: dict[str, Any]) -> None:
    level: list[Any] = [document]
    for _depth in range(MAX_JSON_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> Refusal:
    return Refusal(f"the JSON body is nested more than {MAX_JSON_DEPTH} levels deep. Send a flatter one.", 400)


def _malformed(cause: str) -> Refusal:
    return Refusal(f"the body is not one JSON object ({cause}). Send one object and nothing after it.", 400)

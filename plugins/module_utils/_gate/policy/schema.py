"""The vocabulary of the allow-list tables, and JSON read so strictly that the engine cannot read it otherwise.

A rule takes a value and its place in the request. It returns what to forward, where None is nothing, or it refuses.
The rule of a list or an object judges every member before it refuses, unless the request is malformed.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Callable

from .refusal import MAX_JSON_DEPTH, Faults, Refusal, quoted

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


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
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


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_int=_integer, parse_float=_real, parse_constant=_real)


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


Rule = Callable[[Any, str], Any]


def is_unset(value: Any) -> bool:
    """Clients send the fields that they do not use as null, false, 0, "", [] or a struct of those."""
    return all(map(is_unset, value.values())) if isinstance(value, dict) else not value


def fold(key: str) -> str:
    """Go matches keys under Unicode case folding, where the Kelvin sign is a k and the long s is an s."""
    return key.lower().replace("\N{LATIN SMALL LETTER LONG S}", "s")


def anything(value: Any, _where: str) -> Any:
    return value


def dropped(_value: Any, _where: str) -> None:
    """For what a client sends and the engine does not read."""


def harmless(names: str) -> dict[str, Rule]:
    """Table rows for fields that reach neither hardware nor the host, whatever they hold."""
    return dict.fromkeys(names.split(), anything)


def _of_type(kind: type, description: str) -> Rule:
    def rule(value: Any, where: str) -> Any:
        if type(value) is not kind:  # pylint: disable=unidiomatic-typecheck  # a bool is no int
            raise Refusal(f"{where or 'the body'} has the wrong type. Send {description}.", 400)
        return value

    return rule


text = _of_type(str, "a string")
flag = _of_type(bool, "true or false")
integer = _of_type(int, "an integer")
_array = _of_type(list, "an array")
_object = _of_type(dict, "an object")


def refused(advice: str, kind: type[Refusal] = Refusal, *, even_empty: bool = False) -> Rule:
    def rule(value: Any, where: str) -> None:
        if even_empty or not is_unset(value):
            raise kind(f"{where} is refused: {advice}")

    return rule


def matching(pattern: str, advice: str, kind: type[Refusal] = Refusal) -> Rule:
    """A string that matches all of `pattern`. A refusal quotes it, so this is not for fields that hold secrets."""
    allowed = re.compile(pattern, re.ASCII)

    def rule(value: Any, where: str) -> Any:
        if not allowed.fullmatch(text(value, where)):
            raise kind(f"{where} {quoted(value)} is refused: {advice}")
        return value

    return rule


def at_least(lowest: int, advice: str) -> Rule:
    def rule(value: Any, where: str) -> Any:
        if integer(value, where) < lowest:
            raise Refusal(f"{where} {value} is refused: {advice}")
        return value

    return rule


def at_most(length: int) -> Rule:
    def rule(value: Any, where: str) -> Any:
        if len(text(value, where)) > length:
            raise Refusal(f"{where} is refused: it has {len(value)} characters. Use at most {length}.", 400)
        return value

    return rule


def _judged(rule: Rule, value: Any, where: str, faults: Faults) -> Any:
    try:
        return rule(value, where)
    except Refusal as refusal:
        if refusal.status == HTTPStatus.BAD_REQUEST:
            raise
        return faults.add(refusal)


def list_of(item: Rule, *, or_one_string: bool = False) -> Rule:
    def rule(value: Any, where: str) -> list[Any]:
        items = [value] if or_one_string and isinstance(value, str) else _array(value, where)
        faults = Faults()
        judged = [_judged(item, each, f"{where}[{index}]", faults) for index, each in enumerate(items)]
        faults.raise_all([each for each in judged if each is not None])
        return judged

    return rule


def map_of(item: Rule, keys: Rule = anything) -> Rule:
    """An object whose keys the client chooses. The engine takes these as they are, with no folding."""

    def rule(value: Any, where: str) -> dict[str, Any]:
        faults = Faults()
        judged = {
            key: None if each is None else _judged(item, each, f"{where}[{quoted(key)}]", faults)
            for key, each in _object(value, where).items()
            if _judged(keys, key, where, faults) is not None
        }
        faults.raise_all(judged)
        return judged

    return rule


def struct(table: Mapping[str, Rule]) -> Rule:
    """An object with the fields in `table`. What comes out has only those, each spelt as the table spells it."""
    by_folded_name = {fold(name): (name, field) for name, field in table.items()}

    def rule(value: Any, where: str) -> dict[str, Any]:
        prefix = f"{where}." if where else ""
        judged: dict[str, Any] = {}
        faults = Faults()
        for key, member in _object(value, where).items():
            known = by_folded_name.get(fold(key))
            if known is None:
                if not is_unset(member):
                    faults.add(unknown(f"the field {quoted(prefix + key)}"))
                continue
            name, field = known
            if name in judged:
                raise Refusal(f"{prefix}{name} appears twice, in different letter case. Send it once.", 400)
            judged[name] = None if member is None else _judged(field, member, prefix + name, faults)
        passed = {name: member for name, member in judged.items() if member is not None}
        faults.raise_all(passed)
        return passed

    return rule


def unknown(what: str) -> Refusal:
    return Refusal(f"{what} is not on the allow-list. Leave it out, or ask the operator for a gpugate that knows it.")

"""Parsing a spec's text as the engine's YAML library does.

PyYAML's own rules give other values: to it, the MIG name `1:0` is the number 60.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable
from typing import Any

from .._common.errors import GpugateError

try:
    import yaml
except ImportError:
    HAS_YAML = False
else:
    HAS_YAML = True

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"], True),
    **dict.fromkeys(["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"], False),
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
}
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]*|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_MERGE_KEY = "<<"


class InvalidSpecError(GpugateError):
    """The engine would reject the whole file, for this reason."""


class MissingYamlError(GpugateError):
    """The host lacks PyYAML."""


def parse(text: str) -> object:
    """Return the first document in `text`, which is YAML or JSON."""
    try:
        # JSON is YAML to the engine, but PyYAML trips over JSON that is indented with tabs.
        with contextlib.suppress(ValueError):
            return json.loads(text, object_pairs_hook=_without_repeats)
        return _parse_yaml(text)
    except RecursionError as error:
        raise InvalidSpecError("it refers to itself or is nested too deeply") from error


def _parse_yaml(text: str) -> object:
    if not HAS_YAML:
        raise MissingYamlError("Reading CDI specs needs PyYAML on the host. Run site.yml, or install python3-yaml.")
    try:
        document = next(yaml.compose_all(text, yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader), None)
    except yaml.YAMLError as error:
        raise InvalidSpecError(f"it is not valid YAML ({' '.join(str(error).split())})") from error
    return None if document is None else _value(document)


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return _without_repeats(_pairs(node))
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    is_quoted = bool(getattr(node, "style", None))
    return node.value if is_quoted else _plain_scalar(node.value)


def _pairs(node: yaml.MappingNode) -> Iterable[tuple[str, object]]:
    for key, item in node.value:
        value = _value(item)
        if key.value != _MERGE_KEY:
            yield str(key.value), value
            continue
        for merged in value if isinstance(value, list) else [value]:
            if not isinstance(merged, dict):
                raise InvalidSpecError(f"`{_MERGE_KEY}` is given something that is not a mapping")
            yield from merged.items()


def _without_repeats(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise InvalidSpecError(f"the key `{key}` is given twice")
        mapping[key] = value
    return mapping


def _plain_scalar(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    digits = text if text.startswith("_") else text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    return float(digits) if _FLOAT.fullmatch(digits) else text


def as_text(value: object) -> str | None:
    """Return what the engine makes of a scalar where it expects a string. Anything else gives None."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:g}"
    return str(value) if isinstance(value, (str, int)) else None

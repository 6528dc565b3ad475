"""The rules by which an engine parses a CDI spec, and accepts or rejects it. One broken rule voids the file.

PyYAML's own rules give other values: to it, the MIG name `1:0` is the number 60.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Union

from .._base.cdi_names import is_valid_device, is_valid_kind
from .._base.errors import GpugateError
from .._system.engine.programs import newest_spec_version

Version = tuple[int, ...]

SPEC_VERSIONS: tuple[Version, ...] = (
    (0, 3, 0),
    (0, 4, 0),
    (0, 5, 0),
    (0, 6, 0),
    (0, 7, 0),
    (0, 8, 0),
    (1, 0, 0),
    (1, 1, 0),
)


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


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


@dataclass(frozen=True)
class _Field:
    shape: _Shape
    required: bool = False
    since: Version = SPEC_VERSIONS[0]


@dataclass(frozen=True)
class _ListOf:
    item: _Shape


@dataclass(frozen=True)
class _Matching:
    pattern: str
    expected: str


# `dict` stands for a mapping with free keys, and a mapping of fields for one with no others.
_Shape = Union[type, _ListOf, _Matching, Mapping[str, _Field]]

_TEXTS = _ListOf(str)
_ENVIRONMENT = _ListOf(_Matching(r"(?s)[^=]+=.*", "NAME=value"))
_HOOK_NAMES = ("prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop")

_NODE = {
    "path": _Field(str, required=True),
    "hostPath": _Field(str, since=(0, 5, 0)),
    "type": _Field(_Matching(r"[bcup]?", "one of b, c, u and p")),
    "major": _Field(int),
    "minor": _Field(int),
    "fileMode": _Field(int),
    "permissions": _Field(_Matching(r"[rwm]*", "made of r, w and m")),
    "uid": _Field(int),
    "gid": _Field(int),
}
_HOOK = {
    "hookName": _Field(_Matching("|".join(_HOOK_NAMES), f"one of {', '.join(_HOOK_NAMES)}"), required=True),
    "path": _Field(str, required=True),
    "args": _Field(_TEXTS),
    "env": _Field(_ENVIRONMENT),
    "timeout": _Field(int),
}
_MOUNT = {
    "hostPath": _Field(str, required=True),
    "containerPath": _Field(str, required=True),
    "options": _Field(_TEXTS),
    "type": _Field(str, since=(0, 4, 0)),
}
_INTEL_RDT = {
    "closID": _Field(str),
    "l3CacheSchema": _Field(str),
    "memBwSchema": _Field(str),
    "enableCMT": _Field(bool),
    "enableMBM": _Field(bool),
    "schemata": _Field(_TEXTS, since=(1, 1, 0)),
    "enableMonitoring": _Field(bool, since=(1, 1, 0)),
}
_NET_DEVICE = {"hostInterfaceName": _Field(str, required=True), "name": _Field(str, required=True)}
_EDITS = {
    "env": _Field(_ENVIRONMENT),
    "deviceNodes": _Field(_ListOf(_NODE)),
    "hooks": _Field(_ListOf(_HOOK)),
    "mounts": _Field(_ListOf(_MOUNT)),
    "additionalGids": _Field(_ListOf(int), since=(0, 7, 0)),
    "intelRdt": _Field(_INTEL_RDT, since=(0, 7, 0)),
    "netDevices": _Field(_ListOf(_NET_DEVICE), since=(1, 1, 0)),
}
_DEVICE = {
    "name": _Field(str, required=True),
    "annotations": _Field(dict, since=(0, 6, 0)),
    "containerEdits": _Field(_EDITS, required=True),
}
_SPEC = {
    "cdiVersion": _Field(str, required=True),
    "kind": _Field(str, required=True),
    "annotations": _Field(dict, since=(0, 6, 0)),
    "devices": _Field(_ListOf(_DEVICE), required=True),
    "containerEdits": _Field(_EDITS),
}
_EXPECTED = {str: "text", int: "a whole number", bool: "true or false", dict: "a mapping"}


def validated(document: object, engine_version: Version | None) -> dict[str, Any]:
    """Return the spec with its fields spelt and typed as the format has them, and empty ones left out."""
    version = _declared_version(document, engine_version)
    spec: dict[str, Any] = _Decoder(version).decode(document, _SPEC, "")
    if not is_valid_kind(spec["kind"]):
        raise InvalidSpecError(f"its kind `{spec['kind']}` is not of the form vendor/class")
    if "." in spec["kind"].partition("/")[2]:
        _need(version, (0, 6, 0), "a dot in the kind's class")
    for name, count in Counter(device["name"] for device in spec["devices"]).items():
        if not is_valid_device(name):
            raise InvalidSpecError(f"`{name}` is not a valid device name")
        if count > 1:
            raise InvalidSpecError(f"it defines the device `{name}` {count} times")
        if name[0].isdigit():
            _need(version, (0, 5, 0), f"the device name `{name}`, which starts with a digit,")
    return spec


def field_of(document: object, name: str) -> object:
    """Look a field up in a document that may have any shape. Like the engine, ignore letter case."""
    fields = document.items() if isinstance(document, dict) else ()
    return next((value for key, value in fields if key.lower() == name.lower()), None)


def _declared_version(document: object, engine_version: Version | None) -> Version:
    declared = as_text(field_of(document, "cdiVersion"))
    if not declared:
        raise InvalidSpecError("it has no `cdiVersion`")
    newest = newest_spec_version(engine_version)
    readable = {dotted(version): version for version in SPEC_VERSIONS if version <= newest}
    if declared.removeprefix("v") not in readable:
        reader = f"Docker Engine {dotted(engine_version)}" if engine_version else "Docker Engine"
        raise InvalidSpecError(
            f"its cdiVersion is {declared}, and {reader} reads {dotted(SPEC_VERSIONS[0])} to {dotted(newest)}"
        )
    return readable[declared.removeprefix("v")]


def _need(declared: Version, needed: Version, feature: str) -> None:
    if declared < needed:
        raise InvalidSpecError(f"{feature} needs cdiVersion {dotted(needed)}, and it declares {dotted(declared)}")


@dataclass(frozen=True)
class _Decoder:
    version: Version

    def decode(self, value: object, shape: _Shape, where: str) -> Any:
        if isinstance(shape, _ListOf):
            if not isinstance(value, list):
                raise InvalidSpecError(f"`{where}` must be a list")
            return [self.decode(item, shape.item, f"{where}[{index}]") for index, item in enumerate(value)]
        if isinstance(shape, _Matching):
            text = self.decode(value, str, where)
            if not re.fullmatch(shape.pattern, text):
                raise InvalidSpecError(f"`{where}` must be {shape.expected}")
            return text
        if isinstance(shape, Mapping):
            return self._decode_fields(self.decode(value, dict, where), shape, f"{where}." if where else "")
        decoded = as_text(value) if shape is str else value
        if type(decoded) is not shape:  # pylint: disable=unidiomatic-typecheck  # a bool is no int
            raise InvalidSpecError(f"`{where}` must be {_EXPECTED[shape]}")
        return decoded

    def _decode_fields(self, given: dict[str, object], fields: Mapping[str, _Field], prefix: str) -> dict[str, Any]:
        spellings = {name.lower(): name for name in fields}
        decoded = {}
        for key, value in given.items():
            name = spellings.get(key.lower())
            if name is None:
                raise InvalidSpecError(f"the engine does not know the field `{prefix}{key}`")
            content = None if value is None else self.decode(value, fields[name].shape, prefix + name)
            if content:
                _need(self.version, fields[name].since, f"`{prefix}{name}`")
                decoded[name] = content
        for name, field in fields.items():
            if field.required and name not in decoded:
                raise InvalidSpecError(f"`{prefix}{name}` is missing or empty")
        return decoded

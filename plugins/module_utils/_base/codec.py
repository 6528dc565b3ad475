"""The codec: dataclasses to and from JSON files that carry a format number, with one way to report damage."""

from __future__ import annotations

import ast
import dataclasses
import errno
import functools
import json
import sys
from collections.abc import Callable, Mapping
from datetime import datetime
from enum import Enum
from pathlib import Path, PurePath
from typing import Any, Generic, Literal, TypeVar, Union, cast, get_args, get_origin

from .errors import GpugateError
from .files import read_text, to_json, write_atomically
from .times import format_time, read_time

T = TypeVar("T")
_Reader = Callable[[Any], Any]
# These say nothing of the file, and the next reading may succeed.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class DamagedError(GpugateError):
    """The file is there, and this release cannot use it."""

    def __init__(self, path: Path, message: str) -> None:
        super().__init__(f"{path} {message}")
        self.path = path


class Sparse:
    """A dataclass that is stored by the thousand derives from this, and is written without its default values."""


class Codec(Generic[T]):
    """One kind of stored file. Every field must be there with its type, or `cure` says what to do about it."""

    def __init__(self, kind: type[T], version: int, cure: str, mode: int = 0o644, compact: bool = False) -> None:
        self._kind, self._version, self._cure, self._mode, self._compact = kind, version, cure, mode, compact
        self._latest: tuple[str, T] | None = None

    def read(self, path: Path) -> T | None:
        """Return None where there is no file. A file that has not changed is not parsed again."""
        try:
            text = read_text(path)
        except OSError as error:
            if error.errno in _SHORTAGES:
                raise GpugateError(f"Cannot read {path} at the moment: {error.strerror}. Try again.") from error
            raise DamagedError(path, f"is unreadable ({error}). {self._cure}") from error
        if text is None:
            return None
        latest = self._latest
        if latest is None or latest[0] != text:
            latest = self._latest = text, self.parse(path, text)
        return latest[1]

    def write(self, path: Path, value: T) -> None:
        write_atomically(path, self.text(value), self._mode)

    def text(self, value: T) -> str:
        document = {"format": self._version, **encode(value)}
        # Indenting takes ten times as long.
        return json.dumps(document, separators=(",", ":")) + "\n" if self._compact else to_json(document)

    def parse(self, path: Path, text: str) -> T:
        try:
            document = json.loads(text)
            version = document.pop("format", None) if isinstance(document, dict) else None
            if type(version) is not int:
                raise ValueError("it has no format number")
            if version == self._version:
                return decode(self._kind, document)
        except (RecursionError, ValueError) as error:
            raise DamagedError(path, f"is unreadable ({error}). {self._cure}") from error
        cure = "Upgrade the gpugate.host collection." if version > self._version else "Run site.yml to convert it."
        raise DamagedError(path, f"has format {version}, and this release reads format {self._version}. {cure}")


def encode(value: Any) -> Any:
    """Return plain data. Sets are sorted, so equal values give equal text."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if dataclasses.is_dataclass(value):
        unset: dict[str, object] = _defaults(value.__class__) if isinstance(value, Sparse) else {}
        items = ((name, getattr(value, name)) for name in _hints(value.__class__))
        return {name: encode(item) for name, item in items if name not in unset or item != unset[name]}
    if isinstance(value, Mapping):
        return {str(encode(key)): encode(item) for key, item in value.items()}
    if isinstance(value, (tuple, list, set, frozenset)):
        return list(map(encode, value if isinstance(value, (tuple, list)) else sorted(value)))
    if isinstance(value, datetime):
        return format_time(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, PurePath):
        return str(value)
    # Ansible's values are of subclasses.
    if isinstance(value, (str, int, float)):
        return value
    raise TypeError(f"{value!r:.40} cannot be stored")


def decode(kind: type[T], data: object) -> T:
    """Read what `encode` gave. Raise ValueError for anything else, as a dataclass's own `__post_init__` may."""
    return cast(T, _reader(cast(Any, kind))(data))


@functools.cache
def _reader(hint: Any) -> _Reader:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda data: data
    if origin is Union:
        return _either([_reader(each) for each in arguments if each is not type(None)], type(None) in arguments)
    if origin is Literal:
        typed, spelt = [(type(each), each) for each in arguments], " or ".join(map(str, arguments))
        return lambda data: data if (type(data), data) in typed else _refuse(data, spelt)
    if origin is tuple and arguments[-1] is not Ellipsis:
        return _row(lambda *items: items, arguments)
    if origin and issubclass(origin, Mapping):
        read_key, read_item = int if arguments[0] is int else _reader(arguments[0]), _reader(arguments[1])
        return lambda data: {read_key(key): read_item(item) for key, item in _checked(data, dict).items()}
    if origin:
        gather, read_item = origin if origin in (list, set, frozenset) else tuple, _reader(arguments[0])
        return lambda data: gather(map(read_item, _checked(data, list)))
    if dataclasses.is_dataclass(hint):
        return _record(hint)
    if issubclass(hint, tuple):
        return _row(hint, tuple(_hints(hint).values()))
    if hint is datetime or issubclass(hint, PurePath):
        convert = read_time if hint is datetime else hint
        return lambda data: convert(_checked(data, str))
    if issubclass(hint, Enum):
        return cast(_Reader, hint)
    return lambda data: data if type(data) is hint or (hint is float and type(data) is int) else _refuse(data, hint)


def _record(kind: Any) -> _Reader:
    # Found at the first reading, since a record may hold others of its kind.
    readers: dict[str, _Reader] = {}
    required = set(_hints(kind)) - set(_defaults(kind) if issubclass(kind, Sparse) else ())

    def read(data: Any) -> Any:
        if not readers:
            readers.update({name: _reader(hint) for name, hint in _hints(kind).items()})
        if not required <= _checked(data, dict).keys() <= readers.keys():
            faults = [f"no {name}" for name in sorted(required - data.keys())]
            faults += [f"the unknown key {name!r:.40}" for name in data if name not in readers]
            raise ValueError(f"a record has {' and '.join(faults[:3])}")
        values = {}
        for name, item in data.items():
            try:
                values[name] = readers[name](item)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return kind(**values)

    return read


def _row(make: Callable[..., object], hints: tuple[Any, ...]) -> _Reader:
    readers = list(map(_reader, hints))

    def read(data: Any) -> Any:
        if len(_checked(data, list)) != len(readers):
            _refuse(data, f"a list of {len(readers)}")
        return make(*[read_item(item) for read_item, item in zip(readers, data)])

    return read


def _either(readers: list[_Reader], may_be_none: bool) -> _Reader:
    def read(data: Any) -> Any:
        if data is None and may_be_none:
            return None
        for attempt in readers[:-1]:
            try:
                return attempt(data)
            except ValueError:
                continue
        return readers[-1](data)

    return read


def _checked(data: Any, kind: type) -> Any:
    return data if type(data) is kind else _refuse(data, kind)


def _refuse(data: object, expected: type | str) -> None:
    raise ValueError(f"{data!r:.40} stands in place of {getattr(expected, '__name__', expected)}")


@functools.cache
def _defaults(kind: Any) -> dict[str, object]:
    defaults = {
        each.name: each.default if each.default_factory is dataclasses.MISSING else each.default_factory()
        for each in dataclasses.fields(kind)
    }
    return {name: value for name, value in defaults.items() if value is not dataclasses.MISSING}


@functools.cache
def _hints(kind: Any) -> dict[str, Any]:
    """Return the type of each field. typing.get_type_hints cannot read `X | None` before Python 3.10."""
    names = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else kind._fields
    hints = {}
    for name in names:
        owner = next(base for base in kind.__mro__ if name in getattr(base, "__annotations__", ()))
        text = owner.__annotations__[name]
        tree = _Unions().visit(ast.parse(getattr(text, "__forward_arg__", text), mode="eval"))
        code = compile(ast.fix_missing_locations(tree), name, "eval")
        hints[name] = eval(code, vars(sys.modules[owner.__module__]), {"Union": Union})
    return hints


class _Unions(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        sides = ast.Tuple([self.visit(node.left), self.visit(node.right)], ast.Load())
        return ast.Subscript(ast.Name("Union", ast.Load()), sides, ast.Load())

"""Undoing what YAML does to a value before gpugate sees it.

YAML 1.1 makes 1342 of `22:22`, 48 of `060` and 550.12 of `550.120`. From 2.19 on, Ansible notes where each number
stood, so its text can be read again. A number that came from JSON or from a calculation stays as it is.

Earlier releases note only where each text stood. There a number is found by its key, or refused if that leaves a doubt.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from functools import cache, cached_property
from typing import Any, NamedTuple

import yaml
from ansible import context
from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader
from ansible.release import __version__
from ansible.template import Templar

from ..module_utils._base.errors import GpugateError
from ..module_utils._base.versions import leading_version

NUMBERS_HAVE_PLACES = leading_version(__version__) >= (2, 19)
if NUMBERS_HAVE_PLACES:
    from ansible._internal._datatag._tags import Origin

# An anchor or a tag may come first.
_NUMBER = re.compile(r"(?:[&!]\S*\s+)*([-+]?[\w.:+-]*[\w.])")
_TILDE_AFTER_KEY = re.compile(r"[^:]*:\s*~")
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
# What stands for the file of a value that was passed with `-e`.
_OPTION = "-e"


class DoubtfulValueError(GpugateError):
    """Its message goes after the variable's name."""


class _Place(NamedTuple):
    file: str
    line: int
    column: int


def as_typed(loader: DataLoader, variables: Mapping[str, Any]) -> AsTyped:
    return (AsTyped if NUMBERS_HAVE_PLACES else _FoundByKeys)(loader, variables)


class AsTyped:
    def __init__(self, loader: DataLoader, variables: Mapping[str, Any]) -> None:
        self._loader, self._variables = loader, variables
        self._contents: dict[str, str] = {}

    def variable(self, name: str, templar: Templar) -> Any:
        """Return its value with the templates filled in, or None where it is not set."""
        return self.restore(templar.template(self._variables.get(name)))

    def restore(self, value: Any, key: object = None) -> Any:
        """Return the value with each number as the text that was typed for it. `key` is the nearest one above it."""
        if isinstance(value, Mapping):
            return {self.restore(name): self._under(name, item) for name, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.restore(item, key) for item in value]
        return self._scalar(value, key)

    def _scalar(self, value: object, key: object) -> object:
        if isinstance(value, (int, float)):
            for found in filter(None, map(_NUMBER.match, self._texts_from(value))):
                # Ansible does not promise that an origin is right.
                with contextlib.suppress(yaml.YAMLError, ValueError):
                    if found[1] == str(value) or yaml.safe_load(found[1]) == value:
                        return found[1]
        return value

    def _under(self, key: object, item: object) -> Any:
        """Among folders, a bare ~ is as likely to mean the homes as nothing. The reader refuses it in a list."""
        is_doubtful = item is None and str(key).strip().lower().endswith("paths")
        if is_doubtful and any(map(_TILDE_AFTER_KEY.match, self._texts_from(key))):
            return [None]
        return self.restore(item, key)

    def _texts_from(self, value: object) -> Iterator[str]:
        """Yield the rest of the line from where the value stood."""
        if place := _place_of(value):
            for lines in map(str.splitlines, self._documents(place.file)):
                yield from (line[place.column - 1 :] for line in lines[place.line - 1 : place.line])

    def _documents(self, file: str) -> list[str]:
        """A value from no file may have been in any `-e`."""
        if file == _OPTION:
            return [text for text in context.CLIARGS.get("extra_vars", ()) if text.startswith(("{", "["))]
        if file not in self._contents:
            self._contents[file] = ""
            with contextlib.suppress(AnsibleError):
                self._contents[file] = self._read(file).removeprefix("\ufeff")
        return [self._contents[file]]

    def _read(self, file: str) -> str:
        """The loader opens a vault too."""
        return str(self._loader.get_text_file_contents(file))


def _place_of(value: object) -> _Place | None:
    if NUMBERS_HAVE_PLACES:
        origin = Origin.get_tag(value)
        file, line, column = (origin.path, origin.line_num, origin.col_num) if origin else (None, None, None)
    else:
        file, line, column = getattr(value, "ansible_pos", (None, None, None))
    return _Place(file if file and file != "<string>" else _OPTION, line, column) if line and column else None


class _Spelling(NamedTuple):
    number: float
    text: str
    key: str
    key_place: _Place

    def is_of(self, key: object, number: object) -> bool:
        return self.key == key and str(self.number) == str(number)

    def __str__(self) -> str:
        return f"{self.text} ({self.key_place.file}, line {self.key_place.line})"


class _FoundByKeys(AsTyped):
    """For ansible-core 2.16 to 2.18. It uses private parts of those, which change no more."""

    _is_templated = False

    def variable(self, name: str, templar: Templar) -> Any:
        typed = self._variables.get(name)
        self._is_templated = "{{" in repr(typed) or "{%" in repr(typed)
        # A template returns the Python source of a list, and Ansible cannot read a date back from that.
        value = templar.template(typed)
        if isinstance(value, str) and re.match(r"[\[{].*\bdatetime\.date", value):
            raise DoubtfulValueError("before ansible-core 2.19, a template cannot pass a date. Put it in quotes.")
        if _is_number(typed):
            return self._own_number(name, typed)
        return self.restore(value) if self._is_templated else self._literal(name, value)

    def _literal(self, name: str, value: object) -> Any:
        if isinstance(value, list):
            return [self._literal(name, item) for item in value]
        return self._own_number(name, value) if _is_number(value) else self.restore(value)

    def _own_number(self, name: str, number: Any) -> object:
        """A variable's name keeps the place where it was first set, and its value may be from any later one."""
        found = [each for each in self._spellings(self._files, name) if each.is_of(name, number)]
        if len({each.text for each in found}) > 1:
            raise _doubt(number, found)
        if not found and not self._is_from_no_yaml(name, number):
            raise _doubt(number, ["a file that cannot be read again"])
        return found[0].text if found else number

    def _scalar(self, value: object, key: object) -> object:
        if isinstance(value, date):
            return value.isoformat()
        if getattr(value, "__ENCRYPTED__", False):
            return str(value)
        # A template makes a text of most numbers.
        if not (_is_number(value) or (self._is_templated and isinstance(value, str) and not _place_of(value))):
            return value
        if place := _place_of(key):
            own = [each for each in self._spellings([place.file]) if each.key_place == place and each.is_of(key, value)]
            if len({each.text for each in own}) == 1:
                return own[0].text
        if re.fullmatch(r"-?[0-9.]+", text := str(value)):
            # The modes of files are octal on purpose, and every playbook has them.
            alike = (each for each in self._spellings(self._files) if str(each.number) == text and each.key != "mode")
            if rewritten := [each for each in alike if each.text != text]:
                raise _doubt(value, rewritten)
        return value

    def _is_from_no_yaml(self, name: str, number: object) -> bool:
        """Say whether an inventory in INI or JSON, or a script, gave the host this value."""
        return any(key == name and value == number and not _place_of(key) for key, value in self._layers[-1].items())

    @cached_property
    def _layers(self) -> list[Mapping[str, Any]]:
        """All variables, those from include_vars, and the host's own. Each may show a place that another hides."""
        if not (everyones := self._variables.get("hostvars")):
            return [self._variables, {}]
        host = self._variables["inventory_hostname"]
        return [self._variables, everyones._variable_manager._vars_cache.get(host, {}), everyones.raw_get(host)]

    @cached_property
    def _files(self) -> set[str]:
        """The files from which the run has taken variables."""
        named = {place.file for layer in self._layers for place in map(_place_of, layer) if place}
        inventories = (self._variables.get("inventory_file"), *self._variables.get("ansible_inventory_sources", ()))
        return {_OPTION, *named, *filter(None, inventories), *vars(self._loader)["_FILE_CACHE"]}

    def _spellings(self, files: Iterable[str], holding: str = "") -> Iterator[_Spelling]:
        for file in sorted(files):
            for document in self._documents(file):
                yield from _numbers_in(document, file) if holding in document else ()

    def _read(self, file: str) -> str:
        loader: Any = self._loader
        return str(loader._get_file_contents(file)[0].decode(errors="replace"))


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def _doubt(number: object, sources: Iterable[object]) -> DoubtfulValueError:
    return DoubtfulValueError(
        f"YAML read {number}, which may not be what you typed: it may come from {' or '.join(map(str, sources))}. "
        "Before 2.19, ansible-core does not say. Put the number in quotes there."
    )


@cache
def _numbers_in(document: str, file: str) -> list[_Spelling]:
    found: list[_Spelling] = []
    seen = set()
    try:
        waiting = [(None, yaml.compose(document, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))]
    except yaml.YAMLError:
        return []
    while waiting:
        key, node = pair = waiting.pop()
        # An alias may hold itself.
        if pair in seen:
            continue
        seen.add(pair)
        if isinstance(node, yaml.MappingNode):
            waiting += node.value
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(key, item) for item in node.value]
        elif isinstance(key, yaml.ScalarNode) and node.tag in _NUMBER_TAGS:
            place = _Place(file, key.start_mark.line + 1, key.start_mark.column + 1)
            with contextlib.suppress(ValueError):
                number = yaml.constructor.SafeConstructor().construct_object(node)
                found.append(_Spelling(number, node.value, key.value, place))
    return found

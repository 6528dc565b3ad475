"""The kinds of values that many variables share. A reader takes the value and its place, and returns what was meant.

The grammars themselves are in `_base`, where the gate's labels and the command line use them too.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from .._base.cdi_names import is_valid_name
from .._base.errors import GpugateError, GrammarError
from .._base.ports import Range, read_range
from .._base.text import BOOLEANS, read_boolean, read_size
from .._base.times import read_duration, read_moment
from .._base.wishes import wish_of
from .findings import quoted, strictly

T = TypeVar("T")

NO_VALUE = "has no value. Give it one, or remove the line."
# Short enough for the group gpugate-NAME, and with no dot, which stands for a dash in the name of its slice.
_REPO_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,23}")
# CDI allows such a name, and other classes have them for real, as USB does.
_RANGE_OF_CARDS = re.compile(r".*/(?:gpu|amd|dri)=(?:[a-z]*|[0-9]+:)[0-9]+(?:-|\.\.)(?:[a-z]*|[0-9]+:)[0-9]+")


class DeclarationError(GpugateError):
    def __init__(self, where: str, problem: str) -> None:
        super().__init__(f"{where}: {problem}")


def parsed(grammar: Callable[[str], T], value: object, where: str) -> T:
    if value is None:
        raise DeclarationError(where, NO_VALUE)
    try:
        return grammar(str(value))
    except GrammarError as error:
        raise DeclarationError(where, f"{quoted(value)} {error}") from None


def each(value: object, where: str, read: Callable[[Any, str], T]) -> tuple[T, ...]:
    """Read a list as `Findings.each` does, and raise the mistakes of all its entries."""
    return strictly(lambda findings: findings.each(value, where, read))


def entries(value: object, separators: str = r",\s") -> object:
    """Split a list that has no brackets, or that `-e` has made one text of. No entry can hold a separator."""
    if not isinstance(value, str):
        return value
    inside = re.sub(r"^\[(.*)\]$", r"\1", value.strip())
    parts = [part.strip(" '\"") for part in re.split(f"[{separators}]", inside) if part.strip()]
    return parts[0] if len(parts) == 1 else parts


def text(value: object, where: str) -> str:
    if isinstance(value, (bool, int, float)):
        raise DeclarationError(
            where, f"YAML read this as {value!r}, which may not be what you typed. Put it in quotes."
        )
    if not isinstance(value, str) or not value.strip():
        raise DeclarationError(where, f"expected some text, but found {value!r}.")
    if not value.strip().isprintable():
        raise DeclarationError(where, f"{value!r} holds a control or invisible character. Type it again.")
    return str(value).strip()


def boolean(value: object, where: str) -> bool:
    return parsed(read_boolean, value, where)


def choice(value: object, where: str, choices: Sequence[str]) -> str:
    word = parsed(str, value, where).strip().lower()
    # YAML reads a bare `off` as false.
    matches = [option for option in choices if BOOLEANS.get(option, option) == BOOLEANS.get(word, word)]
    if not matches:
        raise DeclarationError(where, f"{quoted(value)} is not one of: {', '.join(choices)}.")
    return matches[0]


def absolute_path(value: object, where: str) -> str:
    path = text(value, where)
    if not path.startswith("/") or ".." in path.split("/"):
        raise DeclarationError(where, f"{path!r} must be an absolute path with no `..` in it.")
    return posixpath.normpath("/" + path.lstrip("/"))


def whole_number(value: object, where: str, lowest: int, highest: int) -> int:
    digits = parsed(str, value, where).strip().replace("_", "")
    if not (re.fullmatch(r"\+?[0-9]{1,9}", digits) and lowest <= int(digits) <= highest):
        raise DeclarationError(where, f"{quoted(value)} must be a whole number from {lowest} to {highest}.")
    return int(digits)


def cpu_count(value: object, where: str) -> float:
    digits = str(value).strip()
    if not (re.fullmatch(r"[0-9]{1,5}|[0-9]{0,5}\.[0-9]+", digits) and float(digits) >= 0.1):
        raise DeclarationError(
            where, f"{quoted(value)} is not a number of CPUs. Write it like 16 or 0.5, at least 0.1."
        )
    return float(digits)


def port_range(value: object, where: str) -> Range:
    return parsed(read_range, value, where)


def size(value: object, where: str, least_mebibytes: int, user: str = "a Docker daemon") -> int:
    if (count := parsed(read_size, value, where)) < least_mebibytes * 2**20:
        raise DeclarationError(
            where, f"{quoted(value)} is too little for {user}. Give at least {least_mebibytes}M, with the unit."
        )
    return count


def duration(value: object, where: str, shortest: int = 1) -> int:
    return parsed(lambda typed: read_duration(typed, shortest), value, where)


def seconds(value: object, where: str, longest: int) -> int:
    """Read a length of time whose place says that a bare number is in seconds."""
    return parsed(lambda typed: read_duration(re.sub(r"^ *([0-9]+) *$", r"\1s", typed), 0, longest), value, where)


def end_time(value: object, where: str) -> datetime:
    return parsed(read_moment, value, where)


def repo_name(value: object, where: str) -> str:
    name = text(value, where)
    if not _REPO_NAME.fullmatch(name):
        raise DeclarationError(
            where,
            f"{name!r} is not a safe repo name. "
            "Use up to 24 lower-case letters, digits, dashes and underscores, starting with a letter or digit.",
        )
    return name


def device_name(value: object, where: str) -> str:
    name = str(value).strip()
    if not is_valid_name(name):
        raise DeclarationError(
            where,
            f"{quoted(value)} is not a CDI device name. Write each name in full, as vendor/class=device, "
            "like [nvidia.com/gpu=0, nvidia.com/gpu=1]. `gpugate list` on the host shows them all.",
        )
    if _RANGE_OF_CARDS.fullmatch(name):
        raise DeclarationError(
            where,
            f"{name} looks like a range, and CDI has none. List each card, like [nvidia.com/gpu=0, nvidia.com/gpu=1].",
        )
    if wish_of(name):
        raise DeclarationError(
            where,
            f"{name} is what a member asks for. Name a card, like nvidia.com/gpu=2. "
            "A repo takes any card of gpugate_pool once it has a share, like pool: {cards: 1}.",
        )
    return name


def user_name(value: object, where: str) -> str:
    user = text(value, where)
    if re.search(r"[\s,:]|^-", user):
        raise DeclarationError(where, f"{user!r} is not one account name. List several like [alice, bob].")
    return user


def account_or_group(value: object, where: str) -> str:
    entry = text(value, where)
    if not entry.startswith(("@", "%")):
        return user_name(entry, where)
    if not re.fullmatch(r"@[^-%@,:][^,:]*", entry):
        raise DeclarationError(where, f'{entry!r} is not one group. Write a group like "@video", in quotes.')
    return entry


def group_name(value: object, where: str) -> str:
    # A directory's groups may have spaces in their names.
    group = text(value, where)
    if re.search(r"[,:]|^[-%@]", group):
        raise DeclarationError(where, f"{group!r} is not one group's name. List several like [ml-vision, interns].")
    if group.startswith("gpugate-"):
        raise DeclarationError(
            where, f"gpugate manages the group {group} itself. List that repo's `users` and `groups` here."
        )
    return group

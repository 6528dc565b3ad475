"""Values as people type them. Each reader takes the value and its place, and returns a value that can be trusted."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, TypeVar

from .._base.errors import GpugateError
from .._base.ports import Ranges, merged
from .findings import strictly

T = TypeVar("T")

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "y", "1"), True),
    **dict.fromkeys(("false", "no", "off", "n", "0"), False),
}
_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?) *([kmgt]?)(?:i?b?)", re.IGNORECASE)
_PORTS = re.compile(r"([0-9]{1,5})(?: *(?:-|\N{EN DASH}|\.\.) *([0-9]{1,5}))?")
_LARGEST_SIZE = 2**62


class DeclarationError(GpugateError):
    def __init__(self, where: str, problem: str) -> None:
        super().__init__(f"{where}: {problem}")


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


def _word(value: object, where: str) -> str:
    if value is None:
        raise DeclarationError(where, "has no value. Give it one, or remove the line.")
    return str(value).strip().lower()


def boolean(value: object, where: str) -> bool:
    word = _word(value, where)
    if word not in _BOOLEANS:
        raise DeclarationError(where, f"{value!r} is neither true nor false.")
    return _BOOLEANS[word]


def choice(value: object, where: str, choices: Sequence[str]) -> str:
    word = _word(value, where)
    # YAML reads a bare `off` as false.
    matches = [option for option in choices if _BOOLEANS.get(option, option) == _BOOLEANS.get(word, word)]
    if not matches:
        raise DeclarationError(where, f"{value!r} is not one of: {', '.join(choices)}.")
    return matches[0]


def each(value: object, where: str, read: Callable[[Any, str], T]) -> tuple[T, ...]:
    """Read a list as `Findings.each` does, and raise the mistakes of all its entries."""
    return strictly(lambda findings: findings.each(value, where, read))


def absolute_path(value: object, where: str) -> str:
    path = text(value, where)
    if not path.startswith("/") or ".." in path.split("/"):
        raise DeclarationError(where, f"{path!r} must be an absolute path with no `..` in it.")
    return posixpath.normpath("/" + path.lstrip("/"))


def whole_number(value: object, where: str, lowest: int, highest: int) -> int:
    digits = str(value).strip()
    if not (re.fullmatch(r"[0-9]{1,9}", digits) and lowest <= int(digits) <= highest):
        raise DeclarationError(where, f"{value!r} must be a whole number from {lowest} to {highest}.")
    return int(digits)


def port_range(value: object, where: str) -> tuple[int, int]:
    match = _PORTS.fullmatch(str(value).strip())
    if not (match and 1 <= int(match[1]) <= int(match[2] or match[1]) <= 65535):
        raise DeclarationError(where, f"{value!r} is not a port range. Write it like 8100-8199, lowest port first.")
    return int(match[1]), int(match[2] or match[1])


def port_ranges(value: object, where: str) -> Ranges:
    """Read a port, a range, or a list of them, with or without its brackets."""
    entries = [part for part in value.split(",") if part.strip()] if isinstance(value, str) and "," in value else value
    return merged(each(entries, where, port_range))


def stock_flags(value: object, where: str) -> str:
    return choice(value, where, ("refuse", "translate"))


def memory_bytes(value: object, where: str) -> int:
    return _size(value, where, smallest_mebibytes=256)


def disk_bytes(value: object, where: str) -> int:
    return _size(value, where, smallest_mebibytes=16)


def shared_memory_bytes(value: object, where: str) -> int:
    return _size(value, where, smallest_mebibytes=1, user="a container")


def _size(value: object, where: str, smallest_mebibytes: int, user: str = "a Docker daemon") -> int:
    match = _SIZE.fullmatch(str(value).strip())
    if not match or (size := float(match[1]) * 1024 ** " kmgt".index(match[2].lower() or " ")) > _LARGEST_SIZE:
        raise DeclarationError(where, f"{value!r} is not a size. Write it like 64G or 512M.")
    if size < smallest_mebibytes * 2**20:
        raise DeclarationError(
            where, f"{value!r} is too little for {user}. Give at least {smallest_mebibytes}M, with the unit."
        )
    return int(size)


def process_count(value: object, where: str) -> int:
    # runc takes a dozen threads to start a container, and the kernel counts to 4194304.
    return whole_number(value, where, 32, 2_000_000)


def cpu_count(value: object, where: str) -> float:
    digits = str(value).strip()
    if not (re.fullmatch(r"[0-9]{1,5}(\.[0-9]+)?", digits) and float(digits) >= 0.1):
        raise DeclarationError(where, f"{value!r} is not a number of CPUs. Write it like 16 or 0.5, at least 0.1.")
    return float(digits)


# Forms that put day and month in an order that differs between countries are left out on purpose.
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M%p", " %I:%M:%S%p", " %I%p")
_ZONE = re.compile(r"(?P<local>.*(?::\d\d|[ap]m)) ?(?:z|utc|gmt|(?:utc|gmt)?(?P<sign>[+-])(?P<h>\d\d?):?(?P<m>\d\d)?)")
_TIDY = (
    (r"^(\d{4})(\d\d)(\d\d)(?=t|$)", r"\1-\2-\3"),
    (r"t(\d\d)(\d\d)(\d\d)", r"t\1:\2:\3"),
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", ""),
    (r"(?<=\d)(?:st|nd|rd|th)\b", ""),
    (r"(?<=:\d\d:\d\d)\.\d+", ""),
    (r"(?<=\d)t(?=\d)|,| at ", " "),
    (r"\s+", " "),
    (r" (?=[ap]m)", ""),
)


def end_time(value: object, where: str) -> datetime:
    """A time with no zone is UTC, and a date with no time is the start of that day."""
    spelling = str(value).strip().lower()
    for pattern, replacement in _TIDY:
        spelling = re.sub(pattern, replacement, spelling).strip()
    offset = timedelta()
    if zoned := _ZONE.fullmatch(spelling):
        spelling = zoned["local"]
        offset = timedelta(hours=int(zoned["h"] or 0), minutes=int(zoned["m"] or 0))
        offset = -offset if zoned["sign"] == "-" else offset
    for form in (date + time for date in _DATES for time in _TIMES):
        with contextlib.suppress(ValueError, OverflowError):
            return datetime.strptime(spelling, form).replace(tzinfo=timezone(offset)).astimezone(timezone.utc)
    raise DeclarationError(
        where,
        f"{str(value)!r} is not a date, or could mean more than one. "
        "Write the year first and any zone as an offset, like 2027-01-04, 2027-01-04 09:00 or 2027-01-04T09:00+01:00.",
    )


def on_revoke(value: object, where: str = "gpugate_on_revoke") -> str:
    return choice(value, where, ("report", "stop"))


def grace_seconds(value: object, where: str = "gpugate_revoke_grace_seconds") -> int:
    return whole_number(value, where, 0, 120)

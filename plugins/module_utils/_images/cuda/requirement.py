"""NVIDIA_REQUIRE_*, evaluated as libnvidia-container does it.

A space is OR, a comma is AND and binds tighter, and evaluation stops as soon as the answer is known, so a malformed
term counts only when it is reached.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile, zip_longest

from ..._base.versions import Version, dotted, leading_version
from .cards import HostCard

_TERM = re.compile(r"([^<>=!]*)([<>=!]+)(.*)", re.DOTALL)
_NUMBER = re.compile(r"[0-9]{1,19}(?:\.+[0-9]{1,19})*\.*")
_OPERATORS: dict[str, Callable[[int, int], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_GO_TRUE = frozenset({"1", "t", "T", "true", "TRUE", "True"})
_UPDATE_ADVICE = ", please update your driver to a newer version, or use an earlier cuda container"


@dataclass(frozen=True)
class Outcome:
    """`satisfied` is None where the answer turns on a missing fact. `error` is in NVIDIA's words."""

    satisfied: bool | None
    error: str | None = None


class _MalformedError(Exception):
    pass


class _MissingFactError(Exception):
    pass


def is_disabled(env: Mapping[str, str]) -> bool:
    return env.get("NVIDIA_DISABLE_REQUIRE") in _GO_TRUE


def requirements_in(env: Mapping[str, str]) -> tuple[str, ...]:
    """Return the expressions that an environment states, all of which must hold."""
    found = [
        value
        for name, value in env.items()
        if name.startswith("NVIDIA_REQUIRE_") and not name.startswith("NVIDIA_REQUIRE_JETPACK") and value
    ]
    legacy = leading_version(env.get("CUDA_VERSION", ""))
    if legacy and not env.get("NVIDIA_REQUIRE_CUDA"):
        found.append(f"cuda>={dotted((*legacy, 0)[:2])}")
    return tuple(found)


def evaluate_all(expressions: Iterable[str], card: HostCard) -> Outcome:
    outcomes = [evaluate(expression, card) for expression in expressions]
    failures = [outcome for outcome in outcomes if outcome.satisfied is False]
    return failures[0] if failures else Outcome(None if Outcome(None) in outcomes else True)


def evaluate(expression: str, card: HostCard) -> Outcome:
    # An alternative of nothing but commas ends NVIDIA's evaluation.
    alternatives = list(takewhile(lambda text: text.strip(","), filter(None, expression.split(" "))))
    undecided = False
    for alternative in alternatives:
        try:
            if all(_holds(term, card) for term in alternative.split(",") if term):
                return Outcome(True)
        except _MissingFactError:
            undecided = True
        except _MalformedError:
            return Outcome(None) if undecided else Outcome(False, "invalid expression")
    if undecided:
        return Outcome(None)
    if not alternatives:
        return Outcome(True)
    first = expression.partition(" ")[0]
    return Outcome(False, f"unsatisfied condition: {first}{_UPDATE_ADVICE if first.startswith('cuda>=') else ''}")


def _holds(term: str, card: HostCard) -> bool:
    match = _TERM.fullmatch(term)
    if not match or match[2] not in _OPERATORS or not match[3]:
        raise _MalformedError
    key, symbol, value = match[1].lower(), match[2], match[3]
    # With no card selected, NVIDIA lets every term about the card pass.
    if key == "brand":
        return not card.brand or _compare_brand(card.brand, symbol, value)
    if key == "arch":
        return not card.capability or _compare_version(card.capability, symbol, value)
    if key == "cuda":
        return _compare_version(card.ceiling, symbol, value)
    if key == "driver":
        return _compare_version(card.driver_number, symbol, value)
    raise _MalformedError


def _compare_brand(actual: str, symbol: str, wanted: str) -> bool:
    if symbol not in ("=", "!="):
        raise _MalformedError
    return (actual.lower() == wanted.lower()) == (symbol == "=")


def _compare_version(actual: Version, symbol: str, wanted: str) -> bool:
    if not _NUMBER.fullmatch(wanted):
        raise _MalformedError
    if not actual:
        raise _MissingFactError
    pairs = zip_longest(actual, (int(part) for part in wanted.split(".") if part), fillvalue=0)
    left, right = next((pair for pair in pairs if pair[0] != pair[1]), (0, 0))
    return _OPERATORS[symbol](left, right)


def lowest_cuda(expression: str) -> Version:
    """Return the X.Y of an expression that opens with `cuda>=X.Y`, or ()."""
    key, _separator, rest = expression.lstrip().partition(">=")
    return leading_version(rest) if key.lower() == "cuda" else ()


def listed_branches(expression: str) -> tuple[int, ...]:
    """Return the older driver branches that an nvidia/cuda image admits because it carries cuda-compat."""
    found = re.findall(r"\bdriver>=([0-9]{3}),driver<[0-9]{3}\b", expression)
    return tuple(sorted(set(map(int, found))))

"""All that is wrong with a declaration, gathered so that one run reports it.

The reader of one value raises. Code that reads several takes a `Findings`, notes each mistake there, and returns what
it could read, so that the checks across values still run and never see a value that was refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._common.errors import GpugateError

T = TypeVar("T")


class MistakesError(GpugateError):
    def __init__(self, mistakes: Sequence[str]) -> None:
        super().__init__("\n".join(mistakes))
        self.mistakes = tuple(mistakes)


@dataclass
class Findings:
    mistakes: list[str] = field(default_factory=list)
    # About what is accepted, and is probably not what was meant.
    warnings: list[str] = field(default_factory=list)

    def refuse(self, where: str, problem: str) -> None:
        self.mistakes.append(f"{where}: {problem}")

    def warn(self, where: str, doubt: str) -> None:
        self.warnings.append(f"{where}: {doubt}")

    def attempt(self, read: Callable[..., T], *arguments: object) -> T | None:
        """Return what `read` returns, or note its mistakes and return None."""
        try:
            return read(*arguments)
        except GpugateError as error:
            self.mistakes += error.mistakes if isinstance(error, MistakesError) else [str(error)]
            return None

    def each(self, value: object, where: str, read: Callable[[Any, str], T | None]) -> tuple[T, ...]:
        """Return the good entries of a list. Nothing is an empty list, and a lone value is a list of one."""
        if isinstance(value, (list, tuple)):
            entries = [self.attempt(read, item, f"{where}[{index}]") for index, item in enumerate(value)]
        else:
            entries = [] if value in (None, "") else [self.attempt(read, value, where)]
        return tuple(entry for entry in entries if entry is not None)

    def raise_mistakes(self) -> None:
        if self.mistakes:
            raise MistakesError(self.mistakes)


def strictly(gather: Callable[[Findings], T]) -> T:
    """Return what `gather` read, or raise all the mistakes that it noted."""
    findings = Findings()
    result = gather(findings)
    findings.raise_mistakes()
    return result

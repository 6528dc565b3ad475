"""Constants that users meet, such as states, events and files, each with what it means."""

from __future__ import annotations

from typing import TypeVar

T = TypeVar("T")


class Glossary(dict[T, str]):
    """The manual's reference is generated from these. A meaning is Markdown, with links relative to docs/reference/."""

    def define(self, term: T, meaning: str) -> T:
        self[term] = meaning
        return term

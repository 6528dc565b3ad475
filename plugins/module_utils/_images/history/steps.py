"""An image's build history, read as the commands that ran, with their variables filled in.

This is a reader of evidence, not a shell. Its work is bounded, because anybody may write a history.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

_MAX_STEPS = 2_000
_MAX_STEP_LENGTH = 16_384
_MAX_HISTORY_LENGTH = 200_000
_MAX_TOKENS = 15_000
_MAX_EXPANDED_LENGTH = 50_000

_SHELL = re.compile(r"(?:^| )(?:\S*/)?(?:ba|da|a|z)?sh(?: -\S+(?: [a-z]+)?){0,6}? -[a-z]*c ")
_BUILD_ARGUMENTS = re.compile(r"\|[0-9]+ ")
_INSTRUCTION = re.compile(r"([A-Z]{3,11})(?: |$)")
_ASSIGNMENT = re.compile(r"(?:^| )([A-Za-z_][\w.]*)=")
_TOKEN = re.compile(r"""&&|\|\||[;|&()\n]|(?:"[^"]*"|'[^']*'|[^\s;|&()"'])+""")
_SEPARATORS = frozenset({"&&", "||", ";", "|", "&", "(", ")", "\n"})
_PIECE = re.compile(r""""[^"]*"|'[^']*'|[^"']+""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^${}]*))?\})")

Command = tuple[str, ...]


@dataclass(frozen=True)
class Step:
    """One history entry. `index` counts from 0, oldest first, and `settings` holds what it declared."""

    index: int
    instruction: str
    text: str
    settings: Mapping[str, str]
    commands: tuple[Command, ...] = ()


def environment(entries: Iterable[str]) -> dict[str, str]:
    """Read Docker's NAME=value list. A later entry wins, and a bare name unsets."""
    env: dict[str, str] = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if equals:
            env[name] = value
        else:
            env.pop(name, None)
    return env


def read_steps(history: Sequence[str], env: Mapping[str, str]) -> list[Step]:
    """Read a history. Of an overlong one the newest steps are read, since they have the last word."""
    shell = _Shell(env)
    steps = []
    for index in range(_first_affordable(history), len(history)):
        instruction, text, settings = split_entry(history[index])
        shell.variables.update(settings)
        commands = shell.run(text) if instruction == "RUN" else ()
        steps.append(Step(index, instruction, text, settings, commands))
    return steps


def _first_affordable(history: Sequence[str]) -> int:
    first, length, tokens = len(history), 0, 0
    while first > max(0, len(history) - _MAX_STEPS) and length < _MAX_HISTORY_LENGTH and tokens < _MAX_TOKENS:
        first -= 1
        entry = history[first][:_MAX_STEP_LENGTH]
        length += len(entry)
        tokens += len(_TOKEN.findall(entry))
    return first


def split_entry(created_by: str) -> tuple[str, str, dict[str, str]]:
    """Return an entry's instruction, its text and its settings, whichever builder wrote it."""
    text = re.sub(r"[^\S\n]+", " ", created_by[:_MAX_STEP_LENGTH].replace("\\\n", " "))
    text = text.strip().removesuffix("# buildkit").rstrip()
    if "#(nop) " in text:
        text = text.partition("#(nop) ")[2]
    keyword = _INSTRUCTION.match(text)
    instruction, text = (keyword[1], text[keyword.end() :]) if keyword else ("RUN", text)
    if instruction in ("ENV", "ARG"):
        return instruction, text, _assignments(text)
    shell = _SHELL.search(text) if instruction == "RUN" else None
    if shell and (shell.start() == 0 or _BUILD_ARGUMENTS.match(text)):
        return instruction, text[shell.end() :], _assignments(text[: shell.start()])
    return instruction, text, {}


def _assignments(text: str) -> dict[str, str]:
    # Builders record values without their quotes, so a value runs on to the next NAME=.
    parts = _ASSIGNMENT.split(text)
    return {name: value.strip("\"'") for name, value in zip(parts[1::2], parts[2::2])}


class _Shell:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.variables = dict(env)
        self._allowance = _MAX_EXPANDED_LENGTH

    def run(self, script: str) -> tuple[Command, ...]:
        return tuple(self._commands(script, {}, nested=False))

    def _commands(self, script: str, local: dict[str, str], nested: bool) -> Iterator[Command]:
        for separator, tokens in _split_commands(script):
            if all(_ASSIGNMENT.match(token) for token in tokens[tokens[0] == "export" :]):
                # In `test && A=x || A=y` the second is the fallback.
                if separator != "||":
                    assignments = tuple(self._expand(token, local) for token in tokens)
                    local.update(environment(assignments))
                    yield assignments
                continue
            words = [word for token in tokens for word in self._words(token, local)]
            if not nested and len(words) > 2 and words[-2] in ("-c", "-lc") and words[0].endswith("sh"):
                yield from self._commands(words[-1], local, nested=True)
            elif words:
                yield tuple(words)

    def _words(self, token: str, local: Mapping[str, str]) -> list[str]:
        expanded = self._expand(token, local)
        return [expanded] if token[0] in "\"'" else expanded.split()

    def _expand(self, token: str, local: Mapping[str, str]) -> str:
        def value(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            found = local.get(name, self.variables.get(name))
            found = found or match[3] or found
            if found is None or len(found) > self._allowance:
                return match[0]
            self._allowance -= len(found)
            return found

        return "".join(
            piece[1:-1] if piece[0] == "'" else _VARIABLE.sub(value, piece.strip('"'))
            for piece in _PIECE.findall(token)
        )


def _split_commands(script: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each simple command's tokens, with the separator that came before it."""
    separator = ""
    tokens: list[str] = []
    for token in [*_TOKEN.findall(re.sub(r"(?m)^ ?#.*", "", script)), ";"]:
        if token not in _SEPARATORS:
            tokens.append(token)
            continue
        if tokens:
            yield separator, tokens
        separator, tokens = token, []

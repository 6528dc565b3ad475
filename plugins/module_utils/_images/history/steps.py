"""An image's build history, read as the commands that ran, and what they asked of package managers.

This is a reader of evidence, not a shell. Its work is bounded, because anybody may write a history.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._base.versions import Version, leading_version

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

_NOT_PYTHON = re.compile(r"^/(?:usr|s?bin)(?:/|$)|^[^/]|^$|/\.(?:local|cargo)$|/(?:cuda|go|node|poetry)[^/]*$")
_IN_BIN = re.compile(r"(.*)/bin/(?:activate|(?:pip|python)[0-9.]*)")
_NAMING = frozenset({"-n", "--name"})
_PLACING = frozenset({"-p", "--prefix", "--python", "-t", "--target"})

_MANAGERS = {
    "apt": "apt",
    "apt-get": "apt",
    "conda": "conda",
    "dnf": "dnf",
    "mamba": "conda",
    "microdnf": "dnf",
    "micromamba": "conda",
    "pdm": "pip",
    "pip": "pip",
    "pipenv": "pip",
    "pixi": "conda",
    "poetry": "pip",
    "uv": "pip",
    "yum": "dnf",
}
_INSTALLING = frozenset({"install", "create", "add", "sync"})
_REMOVING = frozenset({"uninstall", "remove", "purge"})
_FILE_OPTIONS = frozenset({"-r", "--requirement", "--file"})
_INDEX_OPTIONS = {
    "-i": "index",
    "--index-url": "index",
    "--index": "index",
    "--default-index": "index",
    "--torch-backend": "index",
    "--extra-index-url": "extra",
    "-f": "extra",
    "--find-links": "extra",
    "-c": "extra",
    "--channel": "extra",
}
_OTHER_VALUED_OPTIONS = frozenset(
    {"-n", "--name", "-p", "--prefix", "-t", "--target", "--python", "-o", "--trusted-host", "--timeout", "--retries"}
)
_INDEX_SETTINGS = {
    "global.index-url": "index",
    "global.extra-index-url": "extra",
    "PIP_FIND_LINKS": "extra",
    "UV_TORCH_BACKEND": "index",
    "PIP_INDEX_URL": "index",
    "UV_INDEX_URL": "index",
    "UV_DEFAULT_INDEX": "index",
    "UV_INDEX": "index",
    "PIP_EXTRA_INDEX_URL": "extra",
    "UV_EXTRA_INDEX_URL": "extra",
}
_SPECIFIER = re.compile(r"(?:[\w./-]+::)?([a-z0-9][\w.-]*)(?:\[([^\]]*)\])? ?(.*)", re.DOTALL)
_REDIRECTION = re.compile(r"[0-9]?>")
_WHEEL = re.compile(r"([a-z]\w*)-([0-9][^-]*)-.*\.whl")


@dataclass(frozen=True)
class BuildStep:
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


def read_steps(history: Sequence[str], env: Mapping[str, str]) -> list[BuildStep]:
    """Read a history. Of an overlong one the newest steps are read, since they have the last word."""
    shell = _Shell(env)
    steps = []
    for index in range(_first_affordable(history), len(history)):
        instruction, text, settings = split_entry(history[index])
        shell.variables.update(settings)
        commands = shell.run(text) if instruction == "RUN" else ()
        steps.append(BuildStep(index, instruction, text, settings, commands))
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


def _named(place: str) -> str:
    place = place.rstrip("/")
    if "/envs/" in place:
        return f"envs/{place.rpartition('/envs/')[2]}"
    return "" if re.fullmatch(r"/usr(?:/local)?", place) else place


def starting_environment(path: str) -> str:
    """Return the environment that this PATH leads to."""
    for folder in path.split(":")[:50]:
        prefix = folder.rstrip("/").removesuffix("/bin")
        if prefix != folder.rstrip("/") and not _NOT_PYTHON.search(prefix):
            return _named(prefix)
    return ""


def follow_environment(command: Command, active: str) -> str:
    """Return the environment that is active after this command."""
    if command[-2:-1] == ("activate",) and command[-1] != "base":
        return _named(command[-1] if "/" in command[-1] else f"/envs/{command[-1]}")
    script = _IN_BIN.fullmatch(command[-1]) if command[0] in (".", "source") else None
    return _named(script[1]) if script else active


def environment_of(command: Command, active: str) -> str:
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for option, value in zip(words, words[1:]):
        if option in _NAMING and value != "base":
            return f"envs/{value}"
        if option in _PLACING and "/" in value:
            return _named(_IN_BIN.sub(r"\1", value))
    program = next(filter(None, map(_IN_BIN.fullmatch, command[:4])), None)
    return _named(program[1]) if program else active


@dataclass(frozen=True)
class Package:
    name: str
    extras: tuple[str, ...] = ()
    constraint: str = ""

    def pinned(self, parts: int = 2) -> Version:
        """Return the version that the constraint fixes, or () where it allows a range."""
        if self.constraint.startswith("~=") and self.constraint.count(".") >= 2:
            return leading_version(self.constraint[2:].lstrip(), 2)
        return leading_version(self.constraint.lstrip("= "), parts) if self.constraint.startswith("=") else ()


@dataclass(frozen=True)
class Install:
    """One call of a package manager. `from_file` means that it also installs a list which history does not show.

    `environment` is the Python environment that it acts on. `program` is the installer's own name.
    """

    step: int
    manager: str
    removes: bool
    packages: tuple[Package, ...]
    options: frozenset[str]
    index: str
    extra_indexes: str
    from_file: bool
    environment: str = ""
    program: str = ""


def find_installs(steps: Sequence[BuildStep], env: Mapping[str, str]) -> Iterator[Install]:
    lasting: dict[str, str] = {}
    path = "" if any("PATH" in step.settings for step in steps) else env.get("PATH", "")
    for step in steps:
        lasting.update(_indexes_in(step.settings))
        in_this_step: dict[str, str] = {}
        path = step.settings.get("PATH", path)
        active = starting_environment(path)
        for command in step.commands:
            if command[-4:-2] == ("config", "set"):
                lasting.update(_indexes_in({command[-2]: command[-1]}))
            in_this_step.update(_indexes_in(environment(command)))
            active = follow_environment(command, active)
            install = read_install(step.index, command, {**lasting, **in_this_step})
            if install:
                yield replace(install, environment=environment_of(command, active))


def _indexes_in(settings: Mapping[str, str]) -> dict[str, str]:
    return {kind: settings[name] for name, kind in _INDEX_SETTINGS.items() if name in settings}


def read_install(step: int, command: Command, default_indexes: Mapping[str, str]) -> Install | None:
    verb = next((place for place, word in enumerate(command) if word in _INSTALLING or word in _REMOVING), None)
    if verb is None or command[0] in ("echo", "printf"):
        return None
    programs = (word.rpartition("/")[2].rstrip("0123456789.") for word in reversed(command[:verb]))
    known = [program for program in programs if program in _MANAGERS]
    if not known:
        return None
    manager = _MANAGERS[known[0]]

    packages = []
    options = {word for word in command[:verb] if word.startswith("-")}
    indexes = {"index": "", "extra": "", **(default_indexes if manager == "pip" else {})}
    words = iter(command[verb + 1 :])
    for word in words:
        option, _separator, value = word.partition("=")
        if _REDIRECTION.match(word):
            break
        if not word.startswith("-"):
            packages.append(_read_package(word.lower()))
            continue
        options.add("--file" if (manager, option) == ("conda", "-f") else option)
        if manager in ("pip", "conda") and option in (*_INDEX_OPTIONS, *_FILE_OPTIONS, *_OTHER_VALUED_OPTIONS):
            value = value or next(words, "")
            if _INDEX_OPTIONS.get(option) == "index":
                indexes["index"] = value
            elif option in _INDEX_OPTIONS:
                indexes["extra"] = f"{value} {indexes['extra']}"[:1024]
    return Install(
        step=step,
        manager=manager,
        removes=command[verb] in _REMOVING,
        packages=tuple({package.name: package for package in packages if package}.values()),
        options=frozenset(options),
        index=indexes["index"][:1024],
        extra_indexes=indexes["extra"][:1024],
        from_file=bool(options & _FILE_OPTIONS)
        or (manager in ("pip", "conda") and not all(packages or [None]))
        or command[verb] == "sync",
        program="uv" if "uv" in known else known[0],
    )


def _read_package(word: str) -> Package | None:
    wheel = _WHEEL.fullmatch(word.rpartition("/")[2][:256].replace("%2b", "+"))
    if wheel:
        return Package(wheel[1].replace("_", "-"), constraint=f"=={wheel[2]}")
    match = _SPECIFIER.fullmatch(word[:256])
    if not match or match[3].startswith(("/", ":", "+")):
        return None
    extras = tuple(extra.strip().replace("_", "-") for extra in (match[2] or "").split(",") if extra)
    return Package(match[1].replace("_", "-"), extras, match[3])

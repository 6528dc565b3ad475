"""What a history asked its package managers to do."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._base.versions import Version, leading_version
from .environments import environment_of, follow_environment, starting_environment
from .steps import Command, Step, environment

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


def find_installs(steps: Sequence[Step], env: Mapping[str, str]) -> Iterator[Install]:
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

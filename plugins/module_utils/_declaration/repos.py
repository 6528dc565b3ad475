"""`gpugate_repos`, read into values that the rest of the code can trust."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .._cdi.names import is_valid_name
from .._common.times import format_time
from .._grants.grant import Grant
from . import values
from .until import end_time
from .values import DeclarationError

T = TypeVar("T")

REPO_KEYS = ("name", "users", "ports", "read_only_paths", "limits", "grants", "fork_of")
# Short enough for the group gpugate-NAME, and with no dot, which stands for a dash in the name of its slice.
_REPO_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,23}")


@dataclass(frozen=True)
class Repo:
    name: str
    users: tuple[str, ...] = ()
    ports: tuple[int, int] | None = None
    read_only_paths: tuple[str, ...] = ()
    memory_bytes: int | None = None
    cpus: float | None = None
    grants: tuple[Grant, ...] = ()
    fork_of: str | None = None

    def to_record(self) -> dict[str, Any]:
        """Return the repo as a tidy declaration, which reads back as the same repo."""
        return {
            "name": self.name,
            "users": list(self.users),
            "ports": "{}-{}".format(*self.ports) if self.ports else None,
            "read_only_paths": list(self.read_only_paths),
            "limits": {"memory": self.memory_bytes, "cpus": self.cpus},
            "grants": [
                {"device": grant.device, "exclusive": grant.exclusive}
                | ({"until": format_time(grant.until)} if grant.until else {})
                for grant in self.grants
            ],
            "fork_of": self.fork_of,
        }


def place(index: int, name: str) -> str:
    return f"gpugate_repos[{index}] ({name})"


def read_repos(value: object) -> tuple[Repo, ...]:
    if not isinstance(value, (list, tuple)):
        raise DeclarationError(
            "gpugate_repos",
            f"expected a list whose entries start with `- name:`, but found {value!r}. For no repos at all, write [].",
        )
    repos = tuple(_repo(entry, index) for index, entry in enumerate(value))
    for (first_index, first), (index, second) in itertools.combinations(enumerate(repos), 2):
        _check_apart(first, place(first_index, first.name), second, place(index, second.name))
    _check_forks(repos)
    return repos


def repo_name(value: object, where: str) -> str:
    name = values.text(value, where)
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
            f"{value!r} is not a CDI device name. Write one name for each entry, as vendor/class=device, "
            "like nvidia.com/gpu=0. `gpugate list` on the host shows them all.",
        )
    return name


def _repo(value: object, index: int) -> Repo:
    typed_name = value.get("name") if isinstance(value, Mapping) else None
    where = place(index, typed_name.strip()) if isinstance(typed_name, str) else f"gpugate_repos[{index}]"
    entry = values.mapping(value, where, REPO_KEYS)
    if "name" not in entry:
        raise DeclarationError(where, "has no name. Add `name:`, and check the indentation of its lines.")
    name = repo_name(entry["name"], f"{where}.name")
    limits = values.mapping(entry.get("limits", {}), f"{where}.limits", ("memory", "cpus"))
    users = values.each(entry.get("users"), f"{where}.users", _user)
    paths = values.each(entry.get("read_only_paths"), f"{where}.read_only_paths", values.absolute_path)
    return Repo(
        name=name,
        users=tuple(sorted(set(users))),
        ports=_optional(entry, "ports", where, values.port_range),
        read_only_paths=tuple(sorted(set(paths))),
        memory_bytes=_optional(limits, "memory", f"{where}.limits", values.memory_bytes),
        cpus=_optional(limits, "cpus", f"{where}.limits", values.cpu_count),
        grants=_grants(name, entry.get("grants"), f"{where}.grants"),
        fork_of=_optional(entry, "fork_of", where, repo_name),
    )


def _optional(entry: Mapping[str, object], key: str, where: str, read: Callable[[object, str], T]) -> T | None:
    return read(entry[key], f"{where}.{key}") if key in entry else None


def _user(value: object, where: str) -> str:
    user = values.text(value, where)
    if re.search(r"[\s,:]|^-", user):
        raise DeclarationError(where, f"{user!r} is not one account name. List several like [alice, bob].")
    return user


def _grants(repo: str, value: object, where: str) -> tuple[Grant, ...]:
    by_device: dict[str, Grant] = {}
    for grant in values.each(value, where, lambda entry, at: _grant(repo, entry, at)):
        if by_device.setdefault(grant.device, grant) != grant:
            raise DeclarationError(where, f"{grant.device} is there twice, on different terms. Keep one.")
    return tuple(by_device.values())


def _grant(repo: str, value: object, where: str) -> Grant:
    if not isinstance(value, Mapping):
        return Grant(repo, device_name(value, where))
    entry = values.mapping(value, where, ("device", "exclusive", "until"))
    # A forgotten date would lend the card for ever.
    if empty := [key for key, term in value.items() if term is None]:
        raise DeclarationError(f"{where}.{empty[0]}", "has no value. Give it one, or remove the line.")
    if "device" not in entry:
        raise DeclarationError(where, "has no device. Add `device:`, and check the indentation of its lines.")
    return Grant(
        repo,
        device_name(entry["device"], f"{where}.device"),
        exclusive=values.boolean(entry.get("exclusive", False), f"{where}.exclusive"),
        until=_optional(entry, "until", where, end_time),
    )


def _check_apart(first: Repo, first_place: str, second: Repo, where: str) -> None:
    if first.name == second.name:
        raise DeclarationError(where, f"is a duplicate of {first_place}. Merge the two, or rename one.")
    if first.ports and second.ports and first.ports[0] <= second.ports[1] and second.ports[0] <= first.ports[1]:
        raise DeclarationError(
            f"{where}.ports",
            "{}-{} overlaps {}-{} of {}. Give each repo a range of its own.".format(
                *second.ports, *first.ports, first_place
            ),
        )


def _check_forks(repos: Sequence[Repo]) -> None:
    parents = {repo.name: repo.fork_of for repo in repos}
    for index, repo in enumerate(repos):
        ancestor = repo.fork_of
        for _generation in repos:
            if ancestor == repo.name:
                raise DeclarationError(f"{place(index, repo.name)}.fork_of", "leads back to this repo. Remove it.")
            ancestor = parents.get(ancestor or "")

"""All that is wrong with a declaration, gathered so that one run reports it, and what to say of an unknown key.

The reader of one value raises. Code that reads several takes a `Findings`, notes each mistake there, and returns what
it could read, so that the checks across values still run and never see a value that was refused.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, TypeVar

from .._base.errors import GpugateError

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


def quoted(value: object) -> str:
    """Show a value as it was typed, or else say what became of it."""
    if isinstance(value, bool):
        return f"what YAML reads as {str(value).lower()}"
    return repr(str(value) if isinstance(value, date) else value)


def strictly(gather: Callable[[Findings], T]) -> T:
    """Return what `gather` read, or raise all the mistakes that it noted."""
    findings = Findings()
    result = gather(findings)
    findings.raise_mistakes()
    return result


def _wishes(advice: Mapping[str, str]) -> dict[str, str]:
    return {word: text for words, text in advice.items() for word in words.split()}


_NAME_CARDS = "Cards are granted by name, not by number: list each under the repo's `grants`, like nvidia.com/gpu=0."
_SPLIT_CARD = (
    "A grant cannot ration a card. Grant a MIG slice, like nvidia.com/gpu=0:1, or put the card in "
    "gpugate_pool with `parts: true`."
)
_IN_A_GRANT = "It belongs in one of the `grants`, like {device: nvidia.com/gpu=0, exclusive: true, until: 2027-01-04}."
_WRITE_LIMITS = "Write it under the repo's `limits`, like limits: {memory: 64G, cpus: 16}."
_CARD_WISHES = {
    "gpus gpu cards card count num_gpus gpu_count nvidia.com/gpu": _NAME_CARDS,
    "gpu_memory gpu_mem vram fraction mig": _SPLIT_CARD,
}

# What people ask for with a key that does not exist, and what to write for it.
REPO_WISHES = _wishes(
    {
        **_CARD_WISHES,
        "devices device": "List them under `grants`, like grants: [nvidia.com/gpu=0].",
        "memory mem ram cpus cpu cores pids disk resources quota": _WRITE_LIMITS,
        "exclusive until expires": _IN_A_GRANT,
        "members owner owners accounts": "List the accounts under `users`, like users: [alice, bob].",
        "delegates impersonate on_behalf_of hub jupyterhub": "Name the hub's account in `acts_for_others`.",
        "volumes mounts binds paths home homes": (
            'List folders under `writable_paths` or `read_only_paths`, with "~" for each member\'s own home.'
        ),
        "shared_ports host_ports": "That is for the whole host: put `gpugate_` before it, beside gpugate_repos.",
        "state enabled": "To retire a repo, take it out of gpugate_repos. Its data is kept.",
    }
)
LIMIT_WISHES = _wishes(
    {
        **_CARD_WISHES,
        "devices": _NAME_CARDS,
        "mem ram cores threads": _WRITE_LIMITS,
        "storage space quota size": "Limit disk space with `disk`, like limits: {disk: 2T}.",
        "processes procs tasks nproc": "Limit processes and threads with `pids`, like limits: {pids: 20000}.",
        "time hours": "To lend a card for a while, give its grant an `until`.",
    }
)
GRANT_WISHES = _wishes(
    {
        **_CARD_WISHES,
        "number amount": _NAME_CARDS,
        "memory mem percent": _SPLIT_CARD,
        "name gpu card index id uuid": "Name the card with `device`, like device: nvidia.com/gpu=0.",
        "expires expiry end ends to for duration days hours ttl": "Give its end, like until: 2027-01-04 09:00.",
        "start starts since": "A loan with `lent_by` starts at its `from`, and any other grant with the run.",
        "lender owner borrowed_from lent_from lent_to": "Under the borrower's `grants`, name the owner in `lent_by`.",
        "shared share reserved reserve": "A card is shared unless its grant says `exclusive: true`.",
    }
)
POOL_WISHES = _wishes(
    {
        "cards gpus grants": "List the pool's cards under `devices`, like devices: [nvidia.com/gpu=2].",
        "repos shares quota quotas users": "Give a repo its share in gpugate_repos, like pool: {cards: 2}.",
        "time timeout time_limit walltime until": "Limit each job with `max_time`, like max_time: 24h.",
        "priority priorities": "There are none. Turns go by what each repo holds and has lately used.",
    }
)
SHARE_WISHES = _wishes(
    {
        "gpus count max max_cards limit": "Say how many it may hold with `cards`, like pool: {cards: 2}.",
        "devices max_time idle_time parts": "That is a key of gpugate_pool, and holds for all repos.",
        "priority weight": "There is none. Turns go by what each repo holds and has lately used.",
    }
)
VARIABLE_WISHES = _wishes(
    {
        "grants gpus devices": "Cards go under `grants`, in an entry of gpugate_repos.",
        "users groups ports limits read_only_paths writable_paths docker_socket": (
            "That is a key of an entry of gpugate_repos."
        ),
        "teams tenants projects": "Each team is an entry of gpugate_repos.",
    }
)


def meant(word: str, known: Collection[str]) -> str | None:
    """Return the known word from which `word` is one slip away, or the only one that it is the start of."""

    def stray_letters(other: str) -> int:
        blocks = difflib.SequenceMatcher(None, word, other).get_matching_blocks()
        return len(word) + len(other) - 2 * sum(block.size for block in blocks)

    nearest = min(sorted(known), key=stray_letters)
    if stray_letters(nearest) <= min(2, len(word) - 2):
        return nearest
    longer = [other for other in known if other.startswith(word)]
    return longer[0] if len(word) > 3 and len(longer) == 1 else None


def read_keys(
    value: object, where: str, keys: Collection[str], findings: Findings, wishes: Mapping[str, str] | None = None
) -> dict[str, Any] | None:
    """Return the entries under their proper keys. A misspelt one is refused and kept, so its value is checked too."""
    if not isinstance(value, Mapping):
        findings.refuse(where, f"expected `key: value` lines ({', '.join(keys)}), but found {quoted(value)}.")
        return None
    entries: dict[str, Any] = {}
    misspelt: dict[str, Any] = {}
    for typed, entry in value.items():
        key = re.sub(r"[ -]", "_", str(typed).strip().lower())
        if key in entries:
            findings.refuse(where, f"the key {key} is there twice. Keep one.")
        elif key in keys:
            entries[key] = entry
        elif entry is None and re.match(r"[0-9]|.*=", key):
            findings.refuse(
                where,
                f"{typed!r} is taken for a key: a comma inside {{ }} ends a value. Give each an entry of its own.",
            )
        elif wishes and key in wishes:
            findings.refuse(where, f"unknown key {typed!r}. {wishes[key]}")
        elif proper := meant(key, keys):
            findings.refuse(where, f"unknown key {typed!r}. Did you mean {proper}?")
            misspelt[proper] = entry
        else:
            findings.refuse(where, f"unknown key {typed!r}. Use one of: {', '.join(sorted(keys))}.")
    return {**misspelt, **entries}

"""The question that `free` and `pick` share, and each host's answer to it. Nothing in an answer is trusted."""

from __future__ import annotations

import argparse
import contextlib
import grp
import json
import os
import pwd
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._base import paths
from ..._base.cdi_names import is_valid_kind
from ..._base.codec import decode, encode
from ..._base.commands import within
from ..._base.errors import GpugateError, GrammarError
from ..._base.files import to_json
from ..._base.text import excerpt
from ..._base.times import read_duration
from ..._base.wishes import LABELS, Wish
from ..._declare import values
from ..._declare.fleet import FLEET_FILE, Fleet, Peer
from .offers import RepoOffer, look_here, own_repos
from .ssh import Call, finish

# Hosts of different releases exchange the document, so any change of a field raises this.
FORMAT = 1
# Each is named after its label.
_NEEDS = {
    "min-memory": ("SIZE", "only cards of at least this size, such as 40G"),
    "model": ("MODEL", "only cards of this model, such as A100, or A100,H100 for either"),
    "part": ("SIZE", "the job takes only this much of one card"),
    "time": ("TIME", "the job ends within this time, which may start it sooner"),
}
_NO_ADDRESS = "The inventory has no address for it. Ask the operator to set its gpugate_ssh_address."
_MOST_DIGITS = 12


@dataclass(frozen=True)
class Answer:
    host: str
    is_here: bool = False
    # Why nothing is known of it.
    unknown: str | None = None
    repos: tuple[RepoOffer, ...] = ()


@dataclass(frozen=True)
class _Document:
    format: int
    hosts: tuple[Answer, ...]


def add_question(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--cards", metavar="N", default="1", help="the job needs this many cards of one host")
    for name, (metavar, meaning) in _NEEDS.items():
        parser.add_argument(f"--{name}", metavar=metavar, help=meaning)
    parser.add_argument("--kind", help="only this CDI kind, such as nvidia.com/gpu")
    parser.add_argument("--repo", help="only this repo")
    parser.add_argument(
        "--timeout", metavar="TIME", default="10s", help="how long to wait for all hosts; by default 10s"
    )


def wish_from(options: argparse.Namespace) -> Wish:
    wish = Wish(options.kind or "", values.whole_number(options.cards, "--cards", 1, 1000))
    if options.kind and not is_valid_kind(options.kind):
        raise GpugateError(f"--kind {excerpt(options.kind, 40)} is not a CDI kind. Write it like nvidia.com/gpu.")
    for name, typed in _typed_needs(options).items():
        field, read, example, _meaning = LABELS[f"gpugate.{name}"]
        try:
            wish = replace(wish, **{field: read(typed)})
        except GrammarError as error:
            raise GpugateError(f"--{name} {error} For example: --{name} {example}") from None
    if wish.part_mib and wish.count > 1:
        raise GpugateError("--part is for part of one card. Leave out --cards, or --part.")
    return wish


def _typed_needs(options: argparse.Namespace) -> dict[str, str]:
    return {name: typed for name in _NEEDS if (typed := getattr(options, name.replace("-", "_"))) is not None}


def survey(options: argparse.Namespace, only_here: bool = False) -> list[Answer]:
    """Return this host's answer first, where the member has a repo on it."""
    wish, only_repo = wish_from(options), options.repo and values.repo_name(options.repo, "--repo")
    seconds = values.parsed(_read_timeout, options.timeout, "--timeout")
    account, repos = _account(), [repo for repo in own_repos() if only_repo in (None, "", repo)]
    fleet = (None if only_here else FLEET_FILE.read(paths.FLEET)) or Fleet(os.uname().nodename)
    terms = {"cards": wish.count, **_typed_needs(options), "kind": wish.kind, "repo": only_repo}
    command = [str(paths.COMMAND), "free", "--here", "--output=json", *(f"--{k}={v}" for k, v in terms.items() if v)]
    peers, deadline = _members_hosts(fleet, account, repos, only_repo), time.monotonic() + seconds

    calls: dict[str, Call] = {}
    troubles: dict[str, str] = {}
    try:
        for peer in peers:
            try:
                calls[peer.name] = Call(_address_of(peer), command, seconds)
            except GpugateError as error:
                troubles[peer.name] = str(error)
        here = [_answer_here(fleet.here, repos, account, wish, seconds)] if repos or only_here else []
        finish(list(calls.values()), deadline)
    finally:
        for call in calls.values():
            call.end()
    return here + [
        _answer_of(peer, calls[peer.name]) if peer.name in calls else Answer(peer.name, unknown=troubles[peer.name])
        for peer in peers
    ]


def require_a_repo(answers: Sequence[Answer], repo: str | None) -> None:
    if not any(answer.repos or answer.unknown for answer in answers):
        which = f"repo {repo} on no host" if repo else "no repo on any host"
        raise GpugateError(f"This login is a member of {which}. Ask to be added, then log in again.")


def as_json(answers: Sequence[Answer]) -> str:
    return to_json(encode(_Document(FORMAT, tuple(answers))))


def _read_timeout(typed: str) -> int:
    return read_duration(f"{typed}s" if typed.isdigit() else typed, 1, 600)


def _account() -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())


def _members_hosts(fleet: Fleet, account: str, repos: Sequence[str], only_repo: str | None) -> list[Peer]:
    peers, groups, gids = list(fleet.others), set(), {os.getgid(), *os.getgroups()}
    if only_repo:
        peers = [replace(p, teams=p.teams and {k: v for k, v in p.teams.items() if k == only_repo}) for p in peers]
    # By the inventory's spelling, since a directory may know a group under several.
    for name in {name for peer in peers for team in (peer.teams or {}).values() for name in team.groups}:
        with contextlib.suppress(KeyError):
            groups |= {name} if grp.getgrnam(name).gr_gid in gids else set()
    # Every gate admits root.
    return [p for p in peers if p.may_have(account, groups, repos) or (account == "root" and p.teams)]


def _address_of(peer: Peer) -> str:
    if peer.address is None:
        raise GpugateError(_NO_ADDRESS)
    return peer.address


def _answer_here(name: str, repos: Sequence[str], account: str, wish: Wish, seconds: float) -> Answer:
    try:
        return Answer(name, True, repos=within(seconds, "This host", lambda: look_here(repos, account, wish)))
    except (GpugateError, OSError) as error:
        return Answer(name, True, unknown=str(error))


def _answer_of(peer: Peer, call: Call) -> Answer:
    """The host's name and address are always the inventory's."""
    try:
        told = _read_answer(call.output())
    except GpugateError as error:
        return Answer(peer.name, unknown=str(error))
    repos = (replace(each, address=f"ssh://{peer.address}{paths.gate_socket(each.repo)}") for each in told.repos)
    return Answer(peer.name, unknown=told.unknown, repos=tuple(repos))


def _read_answer(printed: str) -> Answer:
    """A member's shell may print something of its own before and after."""
    if not (start := re.search(r'\{\s*"format"', printed)):
        said = f"It printed: {excerpt(printed, 80)}" if printed.strip() else "It printed nothing."
        raise GpugateError(f"Its answer is not gpugate's, as when your key there runs no command. {said}")
    try:
        document, _end = json.JSONDecoder(parse_int=_read_number).raw_decode(printed, start.start())
        if type(version := document["format"]) is int and version != FORMAT:
            age, where = ("a newer", "here") if version > FORMAT else ("an older", "there")
            raise GpugateError(f"It runs {age} release of gpugate. Ask the operator to run site.yml {where}.")
        [answer] = decode(_Document, document).hosts
        if any(values.repo_name(each.repo, "repo") != each.repo for each in answer.repos):
            raise ValueError("a repo's name has spaces around it")
    except (RecursionError, ValueError, values.DeclarationError) as error:
        raise GpugateError(f"Its answer is garbled ({excerpt(str(error), 80)}). Try again.") from None
    return answer


def _read_number(digits: str) -> int:
    if len(digits) > _MOST_DIGITS or digits.startswith("-"):
        raise ValueError("a number is out of range")
    return int(digits)

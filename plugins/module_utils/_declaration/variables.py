"""Checking all of a host's `gpugate_*` variables, with no host in reach."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from . import values
from .repos import Repo, read_repos
from .settings import SETTING_READERS, check_together, read_settings
from .values import DeclarationError

PREFIX = "gpugate_"


def on_revoke(value: object, where: str = "gpugate_on_revoke") -> str:
    return values.choice(value, where, ("report", "stop"))


def grace_seconds(value: object, where: str = "gpugate_revoke_grace_seconds") -> int:
    # A handover holds the grants' lock while it waits, and other writers give up after three minutes.
    return values.whole_number(value, where, 0, 120)


_OTHER_READERS: Mapping[str, Callable[[object, str], object]] = {
    "install_nvidia_toolkit": lambda value, where: values.choice(value, where, ("auto", "true", "false")),
    "install_docker": values.boolean,
    "on_revoke": on_revoke,
    "revoke_grace_seconds": grace_seconds,
    "accept_moved_cards": values.boolean,
    "purge": values.boolean,
}
# Read, and checked, by the role or playbook that uses them.
_CHECKED_ELSEWHERE = (
    *("dri_kind", "amd_kind", "report_json", "report_html", "images"),
    *(f"nvidia_toolkit_{name}" for name in ("version", "mirror", "key_fingerprint")),
    *(f"images_{name}" for name in ("fail", "platform", "tls", "ca_path")),
    *(f"images_{name}" for name in ("driver", "cuda_version", "brand", "compute_capability")),
)

KNOWN = frozenset({"repos", *SETTING_READERS, *_OTHER_READERS, *_CHECKED_ELSEWHERE})


def check_variables(typed: Mapping[str, object]) -> tuple[Repo, ...]:
    """Check every variable whose name looks like one of ours, and return the repos."""
    variables = {name.removeprefix(PREFIX): value for name, value in typed.items()}
    for typed_name, value in typed.items():
        name = typed_name.removeprefix(PREFIX)
        if name not in KNOWN:
            hint = values.suggestion(typed_name.lower(), [PREFIX + known for known in KNOWN])
            raise DeclarationError(typed_name, f"there is no such variable. {hint}")
        if name in _OTHER_READERS:
            _OTHER_READERS[name](value, typed_name)
    if "repos" not in variables:
        raise DeclarationError(
            "gpugate_repos",
            "is not set for this host. It has no default, so that a slip cannot revoke everything. "
            "Check its spelling and the name of the host_vars file. For no repos at all, write [].",
        )
    repos = read_repos(variables["repos"])
    check_together(repos, read_settings(variables))
    return repos


def check_names_apart(repos: Sequence[Repo], now: datetime) -> None:
    """Find the conflicts that show in the names alone. Only the host knows which other names share a card."""
    grants = [grant for repo in repos for grant in repo.grants if not grant.has_ended(now)]
    for reserved, other in itertools.permutations(grants, 2):
        everything = reserved.device.partition("=")[0] + "=all"
        same_kind = other.device.partition("=")[0] + "=all" == everything
        overlap = reserved.device == other.device or (same_kind and everything in (reserved.device, other.device))
        if reserved.exclusive and reserved.repo != other.repo and overlap:
            raise DeclarationError(
                "gpugate_repos",
                f"{reserved.repo} has {reserved.device} exclusively, so {other.repo} cannot have {other.device}. "
                "Remove one of the two grants, or drop `exclusive`.",
            )

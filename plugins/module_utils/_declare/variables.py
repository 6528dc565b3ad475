"""Checking all of a host's `gpugate_*` variables, with no host in reach."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping
from datetime import datetime

from .._base.times import format_time
from . import hardware, values
from .findings import VARIABLE_WISHES, Findings, meant
from .folders import socket_folders
from .grants import double_booking
from .hardware import DRIVER_READERS
from .repos import Repo, check_pool, drain, gather_pool, on_unhealthy
from .settings import PROXY_KEYS, SETTING_NAMES, gather_declaration
from .values import grace_seconds, on_revoke

PREFIX = "gpugate_"
SOCKET_FOLDERS = "persistenced_directories"

_OTHER_READERS: Mapping[str, Callable[[object, str], object]] = {
    "install_nvidia_toolkit": hardware.toolkit_choice,
    "install_docker": values.boolean,
    "on_revoke": on_revoke,
    "revoke_grace_seconds": grace_seconds,
    "accept_moved_cards": values.boolean,
    "purge": values.boolean,
    "drain": drain,
    "on_unhealthy": on_unhealthy,
}
_SITE_READERS: Mapping[str, Callable[[object, str], object]] = {
    "nvidia_toolkit_version": hardware.toolkit_version,
    "nvidia_toolkit_mirror": hardware.toolkit_mirror,
    "nvidia_toolkit_key_fingerprint": hardware.key_fingerprint,
}
# Checked in plugin_utils/report_variables.py, since their readers are in packages that come after this one.
_OF_THE_REPORTS = (
    *("report_json", "report_html", "images"),
    *(f"images_{name}" for name in ("fail", "platform", "tls", "ca_path", "read_layers", "repo", "json")),
    *(f"images_{name}" for name in ("driver", "cuda_version", "brand", "compute_capability")),
)
_REFUSED_BLANKS = {
    **dict.fromkeys(("inventory_path", "allow_reload", "allow_untested"), ("", None)),
    "proxy": ("",),
    "build_proxy": ("",),
}

_OF_THE_DRIVER = tuple(f"driver_{name}" for name in DRIVER_READERS)

KNOWN = frozenset(
    {
        *_OF_THE_DRIVER,
        "repos",
        "pool",
        "dri_kind",
        "amd_kind",
        *SETTING_NAMES,
        *_OTHER_READERS,
        *_SITE_READERS,
        *_OF_THE_REPORTS,
    }
)


def proper_names(typed_names: Collection[str], findings: Findings) -> dict[str, str]:
    """Map the name of each of our variables, without its prefix, to the name under which it was typed."""
    names = {}
    for typed in (name for name in typed_names if name.lower().startswith(PREFIX)):
        word = typed[len(PREFIX) :].lower()
        if typed == PREFIX + word and word in KNOWN:
            names[word] = typed
        elif word in VARIABLE_WISHES:
            findings.refuse(typed, f"there is no such variable. {VARIABLE_WISHES[word]}")
        elif proper := meant(word, KNOWN):
            findings.refuse(typed, f"there is no such variable. Did you mean {PREFIX}{proper}?")
            names.setdefault(proper, typed)
        else:
            findings.refuse(typed, "there is no such variable. docs/variables.md lists them all.")
    if "repos" not in names:
        findings.refuse(
            "gpugate_repos",
            "is not set for this host. It has no default, so that a slip cannot revoke everything. "
            "Check its spelling and the name of the host_vars file. For no repos at all, write [].",
        )
    if SOCKET_FOLDERS in typed_names:
        names[SOCKET_FOLDERS] = SOCKET_FOLDERS
    return names


def check_variables(variables: Mapping[str, object], now: datetime, findings: Findings) -> tuple[Repo, ...]:
    """Check what every playbook that changes a host relies on, and return the repos. Names have no prefix."""
    _read_all(_OTHER_READERS, variables, findings)
    repos, _settings = gather_declaration({"repos": [], **variables}, findings)
    check_pool(gather_pool(variables.get("pool"), findings), repos, now, findings)
    for where, repo in repos.items():
        for grant in repo.grants:
            if grant.until and grant.has_ended(now):
                findings.warn(
                    f"{where}.grants",
                    f"the loan of {grant.device} ended at {format_time(grant.until)}, so it grants nothing. "
                    "Remove it, or give it a later `until`.",
                )
    return tuple(repos.values())


def check_site_variables(variables: Mapping[str, object], findings: Findings) -> None:
    """Check what only site.yml reads."""
    _read_all(_SITE_READERS, variables, findings)
    hardware.gather_kinds(
        variables.get("dri_kind", hardware.DEFAULT_DRI_KIND),
        variables.get("amd_kind", hardware.DEFAULT_AMD_KIND),
        findings,
    )
    findings.attempt(socket_folders, variables.get(SOCKET_FOLDERS, []))
    # Ansible's own checks of the roles' and modules' arguments are stricter here than the readers.
    for name, blanks in _REFUSED_BLANKS.items():
        if name in variables and variables[name] in blanks:
            findings.refuse(PREFIX + name, "has no value. Give it one, or remove the line.")
    for name in ("proxy", "build_proxy"):
        proxy = variables.get(name)
        for key in map(str, proxy if isinstance(proxy, Mapping) else ()):
            proper = key.strip().lower().replace("-", "_").replace(" ", "_")
            if proper in PROXY_KEYS and proper != key:
                findings.refuse(PREFIX + name, f"write the key {key!r} as {proper}.")


def check_names_apart(repos: Collection[Repo], now: datetime, findings: Findings) -> None:
    """Find the conflicts that show in the names alone. Only the host knows which other names share a card."""
    grants = [grant for repo in repos for grant in repo.grants if not grant.has_ended(now)]
    loans, grants = [g for g in grants if g.lent_by], [g for g in grants if not g.lent_by]
    for loan in loans:
        if not any(g.exclusive and g.owner == loan.lent_by for g in grants):
            findings.refuse(
                "gpugate_repos",
                f"{loan.owner} borrows {loan.device} from {loan.lent_by}, which is no repo that has reserved a card. "
                "Check `lent_by`, or give the owner's grant `exclusive: true`.",
            )
    for first, second in itertools.combinations(loans, 2):
        if first.device == second.device and (clash := double_booking(first, second, now)):
            findings.refuse("gpugate_repos", clash)
    for first, second in itertools.combinations(grants, 2):
        reserved, other = (first, second) if first.exclusive else (second, first)
        everything = reserved.device.partition("=")[0] + "=all"
        same_kind = other.device.partition("=")[0] + "=all" == everything
        overlap = reserved.device == other.device or (same_kind and everything in (reserved.device, other.device))
        if reserved.exclusive and reserved.owner != other.owner and overlap:
            findings.refuse(
                "gpugate_repos",
                f"{reserved.owner} has {reserved.device} exclusively, so {other.owner} cannot have {other.device}. "
                "Remove one of the two grants, or drop `exclusive`. To lend the card, add `lent_by` and `until`.",
            )


def _read_all(
    readers: Mapping[str, Callable[[object, str], object]], variables: Mapping[str, object], findings: Findings
) -> None:
    for name, read in readers.items():
        if name in variables:
            findings.attempt(read, variables[name], PREFIX + name)

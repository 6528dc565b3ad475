"""Giving DOCKER_HOST to each account that is in exactly one repo.

A profile script serves every login shell. `ssh host docker ps` runs none, so sshd sets the variable too. Both go by the
repos' Unix groups, and so need no change when members come and go.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from .._base import paths
from .._base.changes import Changes
from .._base.commands import run
from .._base.errors import GpugateError
from .._base.files import HEADER, LOGIN_FILE, read_text, write_atomically
from .._system import systemd, unit_names

PROFILE = paths.SOCKET_PROFILE
# Late in the order, since sshd keeps the first value that it finds.
SSHD_DROP_IN = paths.SSHD_DROP_IN
_SSHD_CONFIGS = (Path("/etc/ssh/sshd_config"), Path("/usr/etc/ssh/sshd_config"))
# It outlasts an interrupted run, and not a boot.
_RELOAD_IS_DUE = paths.RUN_DIR / "sshd-reload-is-due"


def profile_text(repos: Sequence[str]) -> str:
    cases = "".join(
        f'            {unit_names.group(repo)}) gpugate_host="${{gpugate_host:+several }}{_address(repo)}" ;;\n'
        for repo in repos
    )
    return f"""{HEADER}if [ -z "${{DOCKER_HOST-}}${{DOCKER_CONTEXT-}}" ] && [ "$(id -u)" != 0 ]; then
    gpugate_host=
    for gpugate_group in $(id -Gn 2> /dev/null); do
        case $gpugate_group in
{cases}        esac
    done
    case $gpugate_host in unix:*) export DOCKER_HOST="$gpugate_host" ;; esac
    unset gpugate_host gpugate_group
fi
"""


def sshd_text(repos: Sequence[str]) -> str:
    def groups(repo: str) -> str:
        return ",".join(("" if other == repo else "!") + unit_names.group(other) for other in repos)

    return HEADER + "".join(
        f"Match User *,!root Group {groups(repo)}\n    SetEnv DOCKER_HOST={_address(repo)}\n" for repo in repos
    )


def align_default_socket(repos: Sequence[str], changes: Changes) -> None:
    """With no repos, the files are removed."""
    align_login_file(PROFILE, profile_text(repos) if repos else "", changes)
    reads_drop_ins = bool(repos) and _reads_drop_ins()
    if repos and not reads_drop_ins:
        changes.warnings.append(
            "gpugate_default_socket: `ssh host docker ps` gets no DOCKER_HOST. Put the line "
            f"`Include {SSHD_DROP_IN.parent}/*.conf` at the top of {_SSHD_CONFIGS[0]}, and run again."
        )
    text = sshd_text(repos) if reads_drop_ins else ""
    is_due = (read_text(SSHD_DROP_IN) if LOGIN_FILE.is_at(SSHD_DROP_IN) else "") != text
    if is_due and not changes.check_mode:
        write_atomically(_RELOAD_IS_DUE, "")
    align_login_file(SSHD_DROP_IN, text, changes)
    if is_due or _RELOAD_IS_DUE.exists():
        with changes.warning_of("sshd has not read its settings again, so DOCKER_HOST is as it was."):
            changes.do("reload sshd", _reload_sshd)


def _address(repo: str) -> str:
    return f"unix://{paths.gate_socket(repo)}"


def align_login_file(file: Path, text: str, changes: Changes) -> None:
    if text:
        LOGIN_FILE.require_room(file)
        changes.write(file, text)
    elif LOGIN_FILE.is_at(file):
        changes.remove(file)


def _reads_drop_ins() -> bool:
    config = next(filter(None, map(read_text, _SSHD_CONFIGS)), "")
    return re.search(r"^\s*Include\s.*(?<!/usr/etc/ssh/)sshd_config\.d/\*", config, re.I | re.M) is not None


def _reload_sshd() -> None:
    """An sshd that is told to read bad settings exits, and with it goes the way in."""
    if units := sorted(systemd.running_units("ssh.service", "sshd.service")):
        try:
            run("sshd", "-t")
        except GpugateError:
            if LOGIN_FILE.is_at(SSHD_DROP_IN):
                SSHD_DROP_IN.unlink()
            raise
        systemd.act("reload", units)
    _RELOAD_IS_DUE.unlink()

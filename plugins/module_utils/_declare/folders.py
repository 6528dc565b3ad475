"""Which of the host's folders may be shown to containers."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._base.paths import CLOSED_TREES, SYSTEM_TREES, overlapping_tree
from .findings import Findings, strictly
from .values import DeclarationError, absolute_path

HOME = "~"

# Accepted with a warning: anything in the first, and the second only whole, since /usr/local/cuda is a fair choice.
_CONFIDENTIAL_TREES = ("/root", "/var/log", "/var/spool", "/var/mail", "/var/backups")
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/home", "/tmp", "/var/tmp", "/var/cache")


def folder(value: object, where: str) -> str:
    if value is None:
        raise DeclarationError(where, 'is empty, which is how YAML reads a bare ~. For the homes, write "~" in quotes.')
    home = re.fullmatch(r"(?:~|\$HOME|\$\{HOME\})(/.*)?", str(value).strip())
    if home and (home[1] or "").strip("/"):
        raise DeclarationError(
            where, f'{value!r} cannot be kept apart from the rest of a home, whose owner can move it. Write "~" alone.'
        )
    return HOME if home else absolute_path(value, where)


def check_shareable(path: str, data_root: str | None, where: str, findings: Findings) -> None:
    if tree := overlapping_tree(path, (*CLOSED_TREES, *filter(None, [data_root]))):
        findings.refuse(
            where, f"{path} overlaps {tree}, which holds devices, secrets or other repos' files. Name a data folder."
        )
    elif path in _SYSTEM_FOLDERS or overlapping_tree(path, _CONFIDENTIAL_TREES):
        findings.warn(
            where,
            f"{path} is a system folder, and the repo's containers can read all of it as root. Name a data folder.",
        )
    elif ":" in path:
        findings.warn(
            where,
            f"{path} is taken for the name of one folder, colon and all. Write {path.partition(':')[0]} alone: "
            "`docker run -v` says where it appears, and `writable_paths` is for folders that containers may write.",
        )
    elif re.search(r"[*?,]| /", path):
        findings.warn(where, f"{path} is taken for the name of one folder. List several like [/data/a, /data/b].")


def check_writable(path: str, own_files: Sequence[str], where: str, findings: Findings) -> None:
    """`own_files` are the places that the operator has chosen for gpugate's files."""
    if path in ("/home", "/opt"):
        cure = 'Write "~" for each member\'s own home.' if path == "/home" else "Name a data folder."
        findings.refuse(where, f"containers would write all of {path} as root. {cure}")
    elif tree := overlapping_tree(path, (*CLOSED_TREES, *SYSTEM_TREES, *own_files)):
        findings.refuse(where, f"{path} overlaps {tree}, where containers may not write as root. Name a data folder.")
    elif re.search(r"[:*?,]| /", path):
        findings.warn(where, f"{path} is taken for the name of one folder. List several like [/data/a, /data/b].")


def check_not_inside(path: str, writable_paths: Sequence[str], where: str, findings: Findings) -> None:
    for outer in (outer for outer in writable_paths if path.startswith(f"{outer}/")):
        findings.refuse(
            where,
            f"{path} is inside the writable path {outer}, so a container could swap it for a link to anywhere. "
            "Keep one of the two, or list folders that lie side by side.",
        )


def socket_folders(value: object, where: str = "persistenced_directories") -> tuple[str, ...]:
    if not isinstance(value, (list, tuple)) and value != "":
        raise DeclarationError(where, f"expected a list, like [/run/nvidia-persistenced], but found {value!r}.")
    return strictly(lambda findings: findings.each(value, where, _socket_folder))


def _socket_folder(value: object, where: str) -> str:
    if not re.fullmatch(r"(/[A-Za-z0-9_][A-Za-z0-9_.-]*){2,}", str(value)):
        raise DeclarationError(
            where, f"{value!r} must be an absolute path, at least two levels deep, made of letters, digits and _ . -"
        )
    return str(value)

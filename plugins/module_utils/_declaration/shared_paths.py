"""Which of the host's folders may be shown to containers."""

from __future__ import annotations

import re

from .._common.trees import CLOSED_TREES, overlapping_tree
from .findings import Findings, strictly
from .values import DeclarationError

# Accepted with a warning: anything in the first, and the second only whole, since /usr/local/cuda is a fair choice.
_CONFIDENTIAL_TREES = ("/root", "/var/log", "/var/spool", "/var/mail", "/var/backups")
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/home", "/tmp", "/var/tmp", "/var/cache")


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
            "it is always read-only, and `docker run -v` says where it appears.",
        )
    elif re.search(r"[*?,]| /", path):
        findings.warn(where, f"{path} is taken for the name of one folder. List several like [/data/a, /data/b].")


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

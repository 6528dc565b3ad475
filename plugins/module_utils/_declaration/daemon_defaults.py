"""Readers of what the repos' daemons trust, and of what their containers get unless they ask for something else."""

from __future__ import annotations

import base64
import binascii
import re
from collections.abc import Mapping

from .findings import Findings
from .keys import read_keys
from .values import DeclarationError

# Docker's, but for rtprio, which the gate refuses too.
_ULIMITS = (
    *("core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue", "nice", "nofile", "nproc", "rss", "rttime"),
    *("sigpending", "stack"),
)
_LIMIT = r"(-1|[0-9]{1,18})"
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")


def certificates(value: object, where: str) -> str:
    """Return them as PEM, whatever YAML has done to their lines. The value is never repeated: it may be a key."""
    if "PRIVATE KEY" in str(value):
        raise DeclarationError(where, "holds a private key. Give the CA's certificate alone.")
    bodies = ["".join(body.split()) for body in _CERTIFICATE.findall(str(value))]
    if not bodies or len(bodies) != str(value).count("-----BEGIN") or not all(map(_is_whole, bodies)):
        raise DeclarationError(
            where, "is not the whole text of a PEM certificate. Write it like \"{{ lookup('file', 'ca.pem') }}\"."
        )
    lines = ("\n".join(re.findall(".{1,64}", body)) for body in bodies)
    return "".join(f"-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n" for text in lines)


def _is_whole(body: str) -> bool:
    """A certificate starts with its own length."""
    try:
        der = base64.b64decode(body, validate=True)
    except binascii.Error:
        return False
    return der[:2] == b"\x30\x82" and int.from_bytes(der[2:4], "big") == len(der) - 4


def ulimits(value: object, where: str) -> dict[str, tuple[int, int]]:
    findings = Findings()
    entries = read_keys(value, where, _ULIMITS, findings) or {}
    limits = {name: findings.attempt(_ulimit, entry, f"{where}.{name}") for name, entry in entries.items()}
    findings.raise_mistakes()
    return {name: limit for name, limit in limits.items() if limit}


def _ulimit(value: object, where: str) -> tuple[int, int]:
    typed = f"{value.get('soft')}:{value.get('hard')}" if isinstance(value, Mapping) and len(value) == 2 else value
    match = re.fullmatch(f"{_LIMIT}(?: *: *{_LIMIT})?", str(typed).strip().lower().replace("unlimited", "-1"))
    if not match:
        raise DeclarationError(
            where, f"{value!r} is not a limit. Write a number, -1 for none, or {{soft: 1, hard: 2}}."
        )
    soft, hard = int(match[1]), int(match[2] or match[1])
    if hard != -1 and not 0 <= soft <= hard:
        raise DeclarationError(where, f"the soft limit {soft} is above the hard limit {hard}. Swap them.")
    if where.endswith(".nofile") and hard == -1:
        raise DeclarationError(where, "Linux has no unlimited nofile, so no container would start. Write 1048576.")
    return soft, hard

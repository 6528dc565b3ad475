"""Checking an OpenPGP key's fingerprint (RFC 4880). A minimal host has no gpg, and cannot trust a repository for it."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterator

from ..._common.errors import GpugateError

_BEGIN, _END = (f"-----{edge} PGP PUBLIC KEY BLOCK-----" for edge in ("BEGIN", "END"))
_ARMOUR = re.compile(
    rf"{_BEGIN}\n(?:\w+: .*\n)*\n(?P<data>(?:[A-Za-z0-9+/]+\n)*(?:[A-Za-z0-9+/]*==?\n)?)(?P<sum>=[\w+/]{{4}}\n)?{_END}"
)
_PUBLIC_KEY = 6
# Signatures, user IDs, subkeys and user attributes count only where the primary key vouches for them.
_DEPENDENT_PACKETS = (2, 13, 14, 17)


def checked_key(text: str, fingerprint: str, origin: str) -> str:
    """Return the armoured key with nothing around it, if `text` holds that key and no other."""
    found = _ARMOUR.search(text.replace("\r\n", "\n"))
    try:
        present = list(_fingerprints(base64.b64decode(found["data"]))) if found else []
    except (ValueError, IndexError):
        present = []
    if not (found and present):
        raise GpugateError(
            f"{origin} is not an armoured OpenPGP public key. Check gpugate_nvidia_toolkit_mirror and the host's proxy."
        )
    if set(present) != {fingerprint}:
        raise GpugateError(
            f"{origin} holds the key {' and '.join(present)}, where only {fingerprint} is trusted. "
            "If its owner confirms a new key, set gpugate_nvidia_toolkit_key_fingerprint."
        )
    return f"{_BEGIN}\n\n{found['data']}{found['sum'] or ''}{_END}\n"


def _fingerprints(data: bytes) -> Iterator[str]:
    while data:
        tag, start, length = _header(data)
        body, data = data[start : start + length], data[start + length :]
        if len(body) != length or tag not in (_PUBLIC_KEY, *_DEPENDENT_PACKETS):
            raise ValueError("not a packet of a public key")
        if tag == _PUBLIC_KEY:
            if length > 0xFFFF:
                raise ValueError("too long for a key")
            yield hashlib.sha1(b"\x99" + length.to_bytes(2, "big") + body, usedforsecurity=False).hexdigest().upper()


def _header(data: bytes) -> tuple[int, int, int]:
    """Return the first packet's tag, where its body starts, and the body's length."""
    first, second = data[0], data[1]
    if first >> 6 == 0b10 and first & 3 != 3:
        size = 1 << (first & 3)
        return first >> 2 & 15, 1 + size, int.from_bytes(data[1 : 1 + size], "big")
    if first >> 6 == 0b11 and second < 192:
        return first & 63, 2, second
    if first >> 6 == 0b11 and second < 224:
        return first & 63, 3, ((second - 192) << 8) + data[2] + 192
    if first >> 6 == 0b11 and second == 255:
        return first & 63, 6, int.from_bytes(data[2:6], "big")
    raise ValueError("a packet of no fixed length")

"""A request's head, and a short cut to it for plain requests with no body. h11 reads all others."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..policy.calls import Header

# Host comes first, as Go and Python write it. Nothing is padded or folded, and no header announces a body.
_PLAIN_REQUEST = re.compile(
    rb"(GET|HEAD|DELETE) (/[!-~]*) HTTP/1\.1\r\n"
    rb"(Host: [!-~]+"
    rb"(?:\r\n(?!(?i:host|content-length|transfer-encoding|expect):)[A-Za-z0-9-]+: [!-~]+(?: [!-~]+)*)*)"
    rb"\r\n\r\n"
)


class Head(NamedTuple):
    """`headers` have lower-case names."""

    method: bytes
    target: bytes
    http_version: bytes
    headers: list[Header]


def plain_head(received: bytes) -> Head | None:
    """Return what h11 would, or None unless `received` is one whole plain request and nothing more."""
    match = _PLAIN_REQUEST.fullmatch(received)
    if not match:
        return None
    method, target, lines = match.groups()
    fields = [line.partition(b": ") for line in lines.split(b"\r\n")]
    return Head(method, target, b"1.1", [(name.lower(), value) for name, _separator, value in fields])

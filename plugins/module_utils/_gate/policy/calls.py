"""Judging a request against the tables, and writing the gate's own copy."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_plus, unquote_to_bytes

from .draft import BUILD_ON_HOST_NETWORK
from .fields import NO_FIELDS
from .refusal import Refusal, quoted
from .routes import Route, find_route
from .schema import decode, unknown

Header = tuple[bytes, bytes]

_VERSIONED_PATH = re.compile(r"(?:/v1\.([1-9][0-9]{0,2}))?(/.*)", re.DOTALL)
# Anything that a server might clean up, or read as more than a name.
_AMBIGUOUS_PATH = re.compile(r"//|/\.\.?(?:/|$)|[^!-~]|[%?#\\]")
# A network may have any name. The gate encodes it again, so the engine reads the same one.
_AMBIGUOUS_NETWORK = re.compile(r"//|/\.\.?(?:/|$)|[\x00-\x1f\x7f]")
# Node's client sends all of a call's options in both the query and the body, with these of its own among them.
_CLIENTS_OWN = frozenset({"hijack", "openStdin", "stdin", "stdout", "stderr", "stream"})
_UNSET_PARAMETER = frozenset({"", "0", "false", "False", "null", "[]", "{}"})
# What the engine reads as false.
_FALSE = ("", "0", "no", "false", "none")

# Other headers are dropped. The gate writes Host, Connection, Upgrade and the Content headers itself.
_FORWARDED_HEADER = re.compile(
    rb"accept|accept-encoding|user-agent|traceparent|tracestate|baggage|origin|sec-websocket-.+"
    rb"|x-registry-auth|x-registry-config|x-meta-.+|x-docker-expose-session-.+"
)
_FORM = re.compile(rb"application/x-www-form-urlencoded|multipart/", re.IGNORECASE)


class Call(NamedTuple):
    """A request's head, decoded. Only what is here reaches the engine."""

    route: Route
    api_minor: int | None
    name: str
    query: list[tuple[str, str]]
    headers: list[Header]
    upgrade: bool

    def parameter(self, name: str) -> str:
        """Of one that is repeated, the engine reads the first."""
        return next((value for key, value in self.query if key == name), "")

    def is_set(self, flag: str) -> bool:
        return self.parameter(flag).strip().lower() not in _FALSE

    @property
    def target(self) -> bytes:
        version = "" if self.api_minor is None else f"/v1.{self.api_minor}"
        name = quote(self.name, safe="/:@", encoding="latin-1")
        path = re.sub(r"\{\w+\}", name, self.route.path) if name else self.route.path
        query = "&".join([f"{key}={quote(value, safe='', encoding='latin-1')}" for key, value in self.query])
        return (f"{version}{path}?{query}" if query else version + path).encode()


def judge_head(method: bytes, target: bytes, headers: Iterable[Header], translates: bool = False) -> Call:
    """`headers` have lower-case names, as h11 gives them."""
    if method == b"PRI":
        raise Refusal("HTTP/2 is refused: gpugate cannot check it. Use HTTP/1.1.", 400)
    raw_path, _separator, raw_query = target.partition(b"?")
    api_minor, path = _decode_path(raw_path)
    route, name = find_route(method.decode("latin-1"), path)
    forwarded = []
    upgrade = False
    for key, value in headers:
        if _FORWARDED_HEADER.fullmatch(key):
            forwarded.append((key, value))
        elif key == b"upgrade":
            upgrade = value.lower() == route.upgrade
        elif key == b"content-type" and _FORM.search(value):
            raise Refusal(
                "a form body is refused: the engine would read it in place of the query. "
                "Send Content-Type: application/json, or application/x-tar with an archive.",
                415,
            )
    query = _judge_query(route, raw_query.decode("latin-1")) if raw_query else []
    if ("networkmode", "host") in query and not translates:
        raise Refusal(BUILD_ON_HOST_NETWORK)
    return Call(route, api_minor, name, query, forwarded, upgrade)


def judge_body(route: Route, body: bytes) -> dict[str, Any]:
    fields = {key: value for key, value in decode(body).items() if key not in route.query and key not in _CLIENTS_OWN}
    document: dict[str, Any] = (route.body or NO_FIELDS)(fields, "")
    return document


def _decode_path(raw_path: bytes) -> tuple[int | None, str]:
    # The engine decodes once, slashes too, before it routes.
    path = unquote_to_bytes(raw_path).decode("latin-1")
    match = _VERSIONED_PATH.fullmatch(path)
    if not match or (_AMBIGUOUS_NETWORK if match[2].startswith("/networks/") else _AMBIGUOUS_PATH).search(path):
        # An absolute URL may hold a password, so it is not quoted.
        shown = quoted(path) if match else "in this request"
        raise Refusal(f"the path {shown} is refused. Send a plain one, such as /v1.45/containers/json.", 400)
    return int(match[1]) if match[1] else None, match[2]


def _judge_query(route: Route, raw_query: str) -> list[tuple[str, str]]:
    if ";" in raw_query:
        raise Refusal("a semicolon in the query is refused: servers disagree on what it means. Percent-encode it.", 400)
    judged = []
    for pair in raw_query.split("&"):
        # Latin-1 maps bytes to characters one to one, so that a file name in any encoding survives.
        raw_key, _separator, raw_value = pair.partition("=")
        key, value = unquote_plus(raw_key, "latin-1"), unquote_plus(raw_value, "latin-1")
        rule = route.query.get(key)
        if rule is None:
            # Beside a body it repeats a field, which is judged there.
            if value not in _UNSET_PARAMETER and not route.body and key not in _CLIENTS_OWN:
                raise unknown(f"the query parameter {quoted(key)}")
        elif rule(value, f"the query parameter {key}") is not None:
            judged.append((key, value))
    return judged

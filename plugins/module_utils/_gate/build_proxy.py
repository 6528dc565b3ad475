"""The proxy for the steps of builds. The gate gives it to the classic builder, and `build_step` to BuildKit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .._base import paths
from .._base.codec import Codec, Sparse
from .._base.errors import GpugateError
from .policy.calls import Call
from .policy.refusal import Refusal
from .policy.schema import decode, encode


@dataclass(frozen=True)
class _BuildProxy(Sparse):
    http: str | None = None
    https: str | None = None
    no_proxy: str | None = None


_PROXY_FILE = Codec(_BuildProxy, 1, "Ask the operator to run site.yml.")


def proxy_variables(repo: str, given: Iterable[str]) -> dict[str, str]:
    """Return those that a build does not set itself, in both spellings."""
    proxy = _PROXY_FILE.read(paths.build_proxy(repo)) or _BuildProxy()
    declared = {"http_proxy": proxy.http, "https_proxy": proxy.https, "no_proxy": proxy.no_proxy}
    taken = {name.lower() for name in given}
    wanted = {name: value for name, value in declared.items() if value is not None and name not in taken}
    return {**wanted, **{name.upper(): value for name, value in wanted.items()}}


def with_proxy(call: Call, repo: str) -> Call:
    """Docker keeps these build arguments out of an image's history and of the cache's keys."""
    if not paths.build_proxy(repo).exists():
        return call
    given = decode(call.parameter("buildargs").encode("latin-1"))
    try:
        arguments = encode({**proxy_variables(repo, given), **given}).decode()
    except GpugateError as error:
        raise Refusal(str(error)) from None
    return call._replace(query=[*(pair for pair in call.query if pair[0] != "buildargs"), ("buildargs", arguments)])

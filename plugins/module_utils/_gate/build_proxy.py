"""The proxy for the steps of builds. The gate gives it to the classic builder, and `build_step` to BuildKit."""

from __future__ import annotations

from collections.abc import Iterable

from .._base import paths
from .._base.codec import read_document
from .._base.errors import GpugateError
from .policy.calls import Call
from .policy.refusal import Refusal
from .policy.schema import decode, encode

_VARIABLES = {"http": "http_proxy", "https": "https_proxy", "no_proxy": "no_proxy"}


def proxy_variables(repo: str, given: Iterable[str]) -> dict[str, str]:
    """Return those that a build does not set itself, in both spellings."""
    document = read_document(paths.build_proxy(repo), 1, "Ask the operator to run site.yml.") or {}
    taken = {name.lower() for name in given}
    wanted = {name: document[key] for key, name in _VARIABLES.items() if key in document and name not in taken}
    return {**wanted, **{name.upper(): value for name, value in wanted.items()}}


def with_proxy(call: Call, repo: str) -> Call:
    """Docker keeps these build arguments out of an image's history and of the cache's keys."""
    if not paths.build_proxy(repo).exists():
        return call
    given = decode(next((value for key, value in call.query if key == "buildargs"), "").encode("latin-1"))
    try:
        arguments = encode({**proxy_variables(repo, given), **given}).decode()
    except GpugateError as error:
        raise Refusal(str(error)) from None
    return call._replace(query=[*(pair for pair in call.query if pair[0] != "buildargs"), ("buildargs", arguments)])

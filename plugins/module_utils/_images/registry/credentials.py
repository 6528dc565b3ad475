"""The credentials that `docker login` stored, looked up in Docker's order."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._base.commands import run
from ..._base.errors import GpugateError
from ..._base.files import read_text
from .reference import DOCKER_HUB, canonical_registry

# Docker's user name for a secret that is an OAuth refresh token.
IDENTITY_TOKEN = "<token>"

_DOCKER_HUB_KEY = "https://index.docker.io/v1/"


@dataclass(frozen=True)
class Credentials:
    username: str
    secret: str = field(repr=False)

    def basic_header(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.secret}".encode()).decode()


def stored_credentials(registry: str) -> Credentials | None:
    variable = "DOCKER_AUTH_CONFIG"
    from_variable = _from_auths(_parse(os.environ.get(variable), variable), registry, variable)
    if from_variable:
        return from_variable
    path = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")) / "config.json"
    try:
        config = _parse(read_text(path), str(path))
    except OSError as error:
        raise GpugateError(f"Cannot read {path}: {error.strerror}.") from error
    helper = _entry_for(config.get("credHelpers"), registry) or config.get("credsStore")
    return _from_helper(str(helper), registry) if helper else _from_auths(config, registry, str(path))


def _parse(text: str | None, origin: str) -> dict[str, Any]:
    try:
        document = json.loads(text) if text and text.strip() else {}
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise GpugateError(f"{origin} is not a JSON object.")
    return document


def _entry_for(table: object, registry: str) -> Any:
    if not isinstance(table, dict):
        return None
    # Older clients wrote whole URLs as keys.
    hosts = {canonical_registry(key.rpartition("://")[2].partition("/")[0]): key for key in reversed(table)}
    return table.get(_DOCKER_HUB_KEY if registry == DOCKER_HUB else registry) or table.get(hosts.get(registry))


def _from_auths(config: Mapping[str, Any], registry: str, origin: str) -> Credentials | None:
    entry = _entry_for(config.get("auths"), registry)
    if not isinstance(entry, dict):
        return None
    if entry.get("identitytoken"):
        return Credentials(IDENTITY_TOKEN, str(entry["identitytoken"]))
    if not entry.get("auth"):
        return Credentials(str(entry["username"]), str(entry.get("password", ""))) if entry.get("username") else None
    try:
        username, secret = base64.b64decode(str(entry["auth"])).decode().split(":", 1)
    except ValueError:
        raise GpugateError(f"The entry for {registry} in {origin} is not user:password in base64.") from None
    return Credentials(username, secret)


def _from_helper(helper: str, registry: str) -> Credentials | None:
    if not re.fullmatch(r"[\w.-]+", helper):
        raise GpugateError("The credential helper in Docker's config.json is not a plain name.")
    program = f"docker-credential-{helper}"
    output = run(program, "get", stdin=_DOCKER_HUB_KEY if registry == DOCKER_HUB else registry, timeout=30, check=False)
    if output.code and "credentials not found" in output.stdout + output.stderr:
        return None
    if output.code:
        raise GpugateError(f"{program} failed with status {output.code}.")
    answer = _parse(output.stdout, f"The answer of {program}")
    return Credentials(str(answer.get("Username", "")), str(answer["Secret"])) if answer.get("Secret") else None

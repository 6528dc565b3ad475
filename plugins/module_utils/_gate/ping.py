"""Answering the CLI's ping for a daemon that is still starting.

With no answer in 2 s the CLI does not know the daemon's system, and refuses `--device /dev/...`. Other clients wait.
"""

from __future__ import annotations

import contextlib
import select
from http import HTTPStatus

from .._system.engine.api_versions import installed_api_version
from .policy.calls import Call
from .relay.engine import Engine, Reply, own_reply

# The gate's own start may have taken half of the CLI's patience.
_PATIENCE_MS = 300

_have_answered: set[str] = set()


def early_answer(call: Call, engine: Engine, address: str) -> Reply | None:
    """A daemon that has answered once speaks for itself from then on, however slowly."""
    is_from_cli = dict(call.headers).get(b"user-agent", b"").startswith(b"Docker-Client/")
    if address in _have_answered or not is_from_cli:
        return None
    with contextlib.closing(engine):
        answers = select.poll()
        answers.register(engine.send(address, b"HEAD /_ping HTTP/1.1\r\nHost: docker\r\n\r\n"), select.POLLIN)
        if answers.poll(_PATIENCE_MS):
            _have_answered.add(address)
            return None
    headers = [(b"Api-Version", installed_api_version().encode()), (b"Ostype", b"linux"), (b"Builder-Version", b"2")]
    return own_reply(HTTPStatus.OK, headers=headers)

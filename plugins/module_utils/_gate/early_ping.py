"""Answering Docker's CLI while the repo's daemon starts, which takes longer than the CLI waits for its ping.

With no answer it does not know the daemon's system, and refuses `--device /dev/...`. Other clients wait.
"""

from __future__ import annotations

import select
from http import HTTPStatus

from .policy.calls import Call
from .relay.engine import Engine, Reply, own_reply

# The CLI waits 2 s, of which the gate's own start may have taken one.
_PATIENCE_MS = 500
# What every supported engine speaks. The CLI keeps to it for this one command.
_HEADERS = ((b"Api-Version", b"1.45"), (b"Ostype", b"linux"), (b"Builder-Version", b"2"))

_have_answered: set[str] = set()


def early_answer(call: Call, engine: Engine, address: str) -> Reply | None:
    """A daemon that has answered once speaks for itself from then on, however slowly."""
    is_from_cli = dict(call.headers).get(b"user-agent", b"").startswith(b"Docker-Client/")
    if address in _have_answered or not is_from_cli:
        return None
    answers = select.poll()
    answers.register(engine.send(address, b"HEAD /_ping HTTP/1.1\r\nHost: docker\r\n\r\n"), select.POLLIN)
    is_up = answers.poll(_PATIENCE_MS)
    engine.close()
    if not is_up:
        return own_reply(HTTPStatus.OK, headers=_HEADERS)
    _have_answered.add(address)
    return None

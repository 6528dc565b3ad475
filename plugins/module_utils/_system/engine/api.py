"""Asking a Docker engine a question over its socket."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from ..._base.errors import GpugateError


class EngineTimeoutError(GpugateError):
    """The engine may still act on the request."""


class EngineRefusalError(GpugateError):
    def __init__(self, message: str, status: int, body: str) -> None:
        super().__init__(message)
        self.status, self.words = status, body
        with contextlib.suppress(KeyError, TypeError, ValueError):
            self.words = str(json.loads(body)["message"])


def ask(engine: Path, method: str, target: str, timeout: float = 20) -> Any:
    answer = exchange(engine, method, target, timeout)
    try:
        return json.loads(answer) if answer else None
    except ValueError as error:
        raise GpugateError(f"The engine at {engine} gave no answer to {method} {target} ({error}).") from error


def recent_events(engine: Path, filters: Mapping[str, Sequence[str]], timeout: float) -> list[dict[str, Any]]:
    """The engine remembers its last 256. A stream that stayed open would hold up each of its stops by five seconds."""
    query = urlencode({"since": 1, "until": f"{time.time():.9f}", "filters": json.dumps(filters)})
    lines = exchange(engine, "GET", f"/events?{query}", timeout).split("\n")
    try:
        return [json.loads(line) for line in lines if line]
    except ValueError as error:
        raise GpugateError(f"The engine at {engine} broke off its list of events ({error}).") from error


def exchange(engine: Path, method: str, target: str, timeout: float = 20, sent: bytes = b"", kind: str = "json") -> str:
    connection = http.client.HTTPConnection("docker")
    connection.sock = socket.socket(socket.AF_UNIX)
    try:
        connection.sock.settimeout(timeout)
        connection.sock.connect(str(engine))
        connection.request(method, target, sent or None, {"Content-Type": f"application/{kind}"} if sent else {})
        response = connection.getresponse()
        body = response.read().decode(errors="replace")
        if response.status >= 400:
            message = f"The engine at {engine} refused {method} {target}: {body.strip()}"
            raise EngineRefusalError(message, response.status, body)
        return body
    except (OSError, ValueError, http.client.HTTPException) as error:
        failure = EngineTimeoutError if isinstance(error, socket.timeout) else GpugateError
        raise failure(f"The engine at {engine} gave no answer to {method} {target} ({error}).") from error
    finally:
        connection.close()

"""Asking a Docker engine a question over its socket."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
from pathlib import Path
from typing import Any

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

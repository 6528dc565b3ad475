"""Asking a Docker engine a question over its socket, and its program for its version."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import socket
from pathlib import Path
from typing import Any

from ..._base import paths
from ..._base.commands import find_program, run
from ..._base.errors import GpugateError
from ..._base.files import read_text, to_json, write_atomically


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


Version = tuple[int, ...]


def parse_engine_version(text: str) -> Version | None:
    """Read `Docker version 26.1.5+dfsg1, build 411e817`. A development build has no number."""
    found = re.search(r"version v?(\d+(?:\.\d+)+)", text)
    return tuple(map(int, found[1].split("."))) if found else None


def ask_engine_version() -> Version | None:
    """Raise GpugateError where the program is there and does not run."""
    program = find_program("dockerd")
    if not program:
        return None
    known_program, version = _last_answer()
    return version if known_program == _identity(program) else parse_engine_version(run(program, "--version").stdout)


def installed_engine_version() -> Version | None:
    """Where the program fails, as for lack of memory or in mid-upgrade, its last answer stands."""
    with contextlib.suppress(GpugateError, OSError):
        if version := ask_engine_version():
            return version
    return _last_answer()[1]


def remember_engine_version() -> None:
    """Spare later callers the question, until the program is replaced. Callers exclude each other."""
    with contextlib.suppress(GpugateError, OSError):
        program = find_program("dockerd")
        if program and (identity := _identity(program)) != _last_answer()[0]:
            answer = {"format": 1, "program": identity, "version": ask_engine_version()}
            write_atomically(_answer_file(), to_json(answer))


def _answer_file() -> Path:
    return paths.RUN_DIR / "engine-version.json"


def _last_answer() -> tuple[str | None, Version | None]:
    try:
        answer = json.loads(read_text(_answer_file()) or "")
        return answer["program"], tuple(map(int, answer["version"] or ())) or None
    except (KeyError, OSError, TypeError, ValueError):
        return None, None


def _identity(program: str) -> str:
    status = os.stat(program)
    return f"{program} {status.st_ino} {status.st_size} {status.st_ctime_ns}"

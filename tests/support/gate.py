"""A real gate in this process, in front of a scripted engine."""

import contextlib
import http.client
import json
import os
import select
import socket
import socketserver
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger, write_ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.members import MEMBERS, Members
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.codec import decode, encode
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import HostSettings, RepoSettings
from ansible_collections.gpugate.host.plugins.module_utils._gate.journal import Journal
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.settings import Settings
from ansible_collections.gpugate.host.plugins.module_utils._gate.server import Server
from ansible_collections.gpugate.host.plugins.module_utils._gate.settings_file import SettingsFile
from ansible_collections.gpugate.host.plugins.module_utils._warden.switchboard import Switchboard

WORKSPACE = "/srv/gpugate/alpha/workspace"
PATIENCE = 10


def gate_json(translates=False, **changes):
    return {
        "format": 2,
        **encode(HostSettings(inventory_path="/nonexistent/inventory.json")),
        **encode(RepoSettings(ports=((8000, 8099),), read_only_paths=("/data/sets",))),
        "repo": "alpha",
        "engine_socket": "/nonexistent/engine.sock",
        "workspace": WORKSPACE,
        "loopback_address": "10.210.0.3",
        "ledger_path": "/nonexistent/ledger.json",
        "counters_path": "/nonexistent/counters.json",
        "others_ports": [],
        "former_workspaces": [],
        "guards_homes": False,
        "stock_flags": "translate" if translates else "refuse",
        **changes,
    }


def gate_settings(uids=(), **changes):
    document = {**gate_json(**changes), "uids": list(uids)}
    del document["format"]
    return decode(Settings, document)


def http_response(document, status=200):
    body = json.dumps(document).encode()
    return b"HTTP/1.1 %d Status\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def read_until(connection, ending):
    received = b""
    while not received.endswith(ending):
        byte = connection.recv(1)
        assert byte, f"the connection ended after {received!r}"
        received += byte
    return received


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.002)


@dataclass
class Seen:
    line: str
    headers: dict
    body: bytes


class _EngineHandler(BaseHTTPRequestHandler):
    """The standard library's parser, so that what the engine sees does not depend on h11."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        engine = self.server
        headers = {name.lower(): value for name, value in self.headers.items()}
        engine.seen.append(Seen(self.requestline.rpartition(" ")[0], headers, self._body()))
        path = self.path.partition("?")[0]
        script = next((script for ending, script in engine.scripts.items() if path.endswith(ending)), None)
        if callable(script):
            self.close_connection = True
            script(self)
        else:
            self.wfile.write(script or b"HTTP/1.1 204 No Content\r\n\r\n")
        # Unlike the real engine it reads on after "Connection: close", to see what else the gate sends.
        if self.close_connection:
            self.connection.shutdown(socket.SHUT_WR)
            engine.trailing.append(self.rfile.read())

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body


class ScriptedEngine(socketserver.ThreadingUnixStreamServer):
    """`scripts` maps the end of a path to the response's bytes, or to a function that takes the connection over."""

    def __init__(self, path):
        super().__init__(str(path), _EngineHandler)
        self.seen, self.trailing, self.scripts = [], [], {}

    def handle_error(self, request, client_address):
        """A request that is cut short gets no answer."""


class Rig:
    """Use it as a context manager. `folder` must be short enough for socket paths."""

    def __init__(self, folder, **server_options):
        self.folder = Path(folder)
        self.workspace = self.folder / "workspace"
        self.workspace.mkdir()
        self.configure()
        self.engine = ScriptedEngine(self.folder / "engine.sock")
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self.folder / "gate.sock"))
        listener.listen(socket.SOMAXCONN)
        self._log = os.open(self.folder / "journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        settings = SettingsFile(self.folder / "gate.json")
        self.server = Server(listener, settings, Journal("alpha", self._log), **server_options)
        self.serving = threading.Thread(target=self.server.serve, daemon=True)
        self._connections = []

    def __enter__(self):
        threading.Thread(target=self.engine.serve_forever, args=(0.005,), daemon=True).start()
        self.serving.start()
        return self

    def __exit__(self, *_error):
        for connection in self._connections:
            connection.close()
        self.server.retire()
        self.serving.join(PATIENCE)
        assert not self.serving.is_alive(), "a session outlived its client"
        self.settle()
        os.close(self._log)

    def settle(self):
        """Stop the engine, once it has read all that it was sent."""
        self.engine.shutdown()
        self.engine.server_close()

    def configure(self, uids=(os.getuid(),), **changes):  # noqa: B008
        MEMBERS.write(self.folder / "members.json", Members({f"user{uid}": uid for uid in uids}, (), {}, {}))
        files = {f"{name}_path": str(self.folder / f"{name}.json") for name in ("ledger", "inventory", "counters")}
        places = {"engine_socket": str(self.folder / "engine.sock"), "workspace": str(self.workspace), **files}
        (self.folder / "new").write_text(json.dumps(gate_json(**{**places, **changes})))
        (self.folder / "new").replace(self.folder / "gate.json")

    def grant(self, *devices):
        write_ledger(self.folder / "ledger.json", Ledger(tuple(Grant("alpha", device) for device in devices)))

    @contextlib.contextmanager
    def warden(self, **handlers):
        """Answer the gate's requests with these handlers."""
        switchboard, over = Switchboard(handlers, "alpha", self.folder / "warden.sock"), threading.Event()
        listener = switchboard.open()

        def serve():
            while not over.is_set():
                if select.select([listener], [], [], 0.005)[0]:
                    switchboard.take_turn(Changes(check_mode=False))

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            switchboard.close()

    def connect(self, first_bytes=b""):
        connection = socket.socket(socket.AF_UNIX)
        self._connections.append(connection)
        connection.connect(str(self.folder / "gate.sock"))
        connection.settimeout(PATIENCE)
        if first_bytes:
            connection.sendall(first_bytes)
        return connection

    def exchange(self, raw):
        """Send bytes, and return all that comes back before the gate closes."""
        with self.connect(raw) as connection:
            return read_to_end(connection)

    def call(self, method, target, document=None):
        """Return the status and the JSON of the response."""
        with contextlib.closing(http.client.HTTPConnection("docker")) as client:
            client.sock = self.connect()
            client.request(method, target, None if document is None else json.dumps(document))
            response = client.getresponse()
            return response.status, json.loads(response.read() or "null")

    def journal(self):
        return [json.loads(line) for line in (self.folder / "journal").read_text().splitlines()]

    def counters(self):
        return json.loads((self.folder / "counters.json").read_text())

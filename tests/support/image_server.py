"""A scripted HTTP server on loopback, for what a real registry will not do on request."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    query: str
    authorization: str
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    def parse_request(self):
        if self.raw_requestline.startswith(b"\x16"):
            self.wfile.write(b"HTTP/1.0 400 Not TLS\r\n\r\n")
            return False
        return super().parse_request()

    def do_GET(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(path, query, self.headers.get("Authorization", ""), body)
        self.server.requests.append(request)
        route = self.server.routes.get(path, (404, {}, b""))
        status, headers, reply = route(request) if callable(route) else route
        self.send_response(status)
        for name, value in {"Content-Length": str(len(reply)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(reply)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def scripted_server(tls=None):
    """`routes` maps a path to (status, headers, body), or to a function from the request to that."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.routes, server.requests, server.host = {}, [], f"127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()

"""A real HTTP server on the loopback, which takes posts as a chat service would."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "T0/B0/s3cr3tT0k3n"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook.requests.append((self.path, dict(self.headers)))
        if hook.status is None:
            self.trickle()
            return
        hook.posts += [body] if hook.status < 300 else []
        self.send_response(hook.status)
        for header in hook.headers.items():
            self.send_header(*header)
        self.end_headers()
        # As many a server's error page does.
        self.wfile.write(self.path.encode())

    def trickle(self):
        while not self.server.is_closed.wait(0.02):
            self.wfile.write(b"H")

    def log_message(self, *_arguments):
        pass


class Webhook(ThreadingHTTPServer):
    """With a `status` of None, its answer never ends."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.headers, self.posts, self.requests, self.is_closed = 200, {}, [], [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{TOKEN}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def use_tls(self, folder):
        """Return its certificate."""
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=hook"
        options = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
        subprocess.run([*request.split(), *options], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket, self.url = context.wrap_socket(self.socket, server_side=True), self.url.replace("http", "https")
        return certificate

    def handle_error(self, *_arguments):
        """Clients hang up on it."""

    def close(self):
        self.is_closed.set()
        self.shutdown()
        self.server_close()

    def take(self):
        """Return the events that have come since the last call."""
        posts, self.posts = self.posts, []
        return [event for post in posts for event in post["gpugate"]["events"]]

"""What one repo may ask of its gate. docs/security.md states these."""

from __future__ import annotations

MAX_CONNECTIONS = 512
MAX_HEAD_BYTES = 64 * 1024
MAX_JSON_BYTES = 1024 * 1024
MAX_JSON_DEPTH = 32
MOST_SHARED_PORTS = 256
# For a request's head and JSON body, from their first byte. Uploads, streams and idle connections have no time limit.
MAX_REQUEST_SECONDS = 30.0

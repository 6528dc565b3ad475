"""HTTP for a registry: replies are bounded in size and time, and credentials stay with the host they were meant for.

Ansible's `urls.Request` would replace only the four lines that build an opener. Left to follow redirects, it goes from
HTTPS down to HTTP, drops a credential on all of them or on none, and does not say that another host answered. It has
no retries, and no bound on a reply's size or whole time.
"""

from __future__ import annotations

import contextlib
import http.client
import ipaddress
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import urljoin, urlsplit

from ..._base.errors import GpugateError
from ..._base.text import excerpt

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_BUSY = frozenset({429, 502, 503, 504})
_MAX_REDIRECTS = 5
_MAX_RETRIES = 3
_MAX_WAIT = 20
_MAX_ERROR_BODY = 4096
_STREAM_CHUNK = 1 << 18


class NotTlsError(GpugateError):
    """The server answered a TLS greeting with something else."""


@dataclass(frozen=True)
class RegistryReply:
    """`foreign` means that a redirect led to another host, whose reply this is. A stream comes as `chunks`."""

    status: int
    headers: Message
    body: bytes
    foreign: bool = False
    chunks: Iterable[bytes] = ()


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_destination(source: str, destination: str) -> None:
    """Refuse to be sent anywhere but to HTTP or HTTPS, or from HTTPS down to HTTP."""
    try:
        parts = urlsplit(destination)
    except ValueError:
        parts = urlsplit("")
    if not parts.hostname or "@" in parts.netloc or parts.scheme not in {"https", urlsplit(source).scheme}:
        raise GpugateError(
            f"{urlsplit(source).netloc} points to '{excerpt(destination.partition('?')[0])}', which is not a plain "
            "HTTPS address. Have the registry's operator correct that."
        )


def retry_after(headers: Message) -> float | None:
    text = headers.get("Retry-After", "").strip()
    if text.isdecimal():
        return float(text)
    date = parsedate_tz(text)
    return max(0.0, mktime_tz(date) - time.time()) if date else None


class Transport:
    def __init__(self, context: ssl.SSLContext, timeout: float) -> None:
        self._context = context
        self._timeout = timeout

    def request(
        self, url: str, headers: Mapping[str, str], limit: int | None, data: bytes | None = None
    ) -> RegistryReply:
        """Follow redirects, and wait out a busy server for a short while. With no `limit`, the reply is a stream."""
        for attempt in range(_MAX_RETRIES + 1):
            reply = self._follow(url, headers, limit, data)
            asked = retry_after(reply.headers)
            wait = 2**attempt if asked is None else asked
            if reply.status not in _BUSY or attempt == _MAX_RETRIES or wait > _MAX_WAIT:
                break
            time.sleep(wait)
        return reply

    def _follow(self, url: str, headers: Mapping[str, str], limit: int | None, data: bytes | None) -> RegistryReply:
        origin, foreign = urlsplit(url)[:2], False
        for _hop in range(_MAX_REDIRECTS + 1):
            reply = self._exchange(url, headers, limit, data)
            location = reply.headers.get("Location")
            if reply.status not in _REDIRECTS or not location:
                return replace(reply, foreign=foreign)
            destination = location if "://" in location.partition("?")[0] else urljoin(url, location)
            check_destination(url, destination)
            url = destination
            if urlsplit(url)[:2] != origin:
                foreign, data = True, None
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
        raise GpugateError(f"{origin[1]} redirects more than {_MAX_REDIRECTS} times. Check the registry and any proxy.")

    def _exchange(self, url: str, headers: Mapping[str, str], limit: int | None, data: bytes | None) -> RegistryReply:
        # An opener with no other handlers follows no redirect and raises for no status.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler({} if is_loopback(url) else None))
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=self._context))
        host = urlsplit(url).netloc
        with self._explaining(host):
            request = urllib.request.Request(url, data, {"User-Agent": "gpugate", **headers})
            response = opener.open(request, timeout=self._timeout)
            most = limit if response.status == 200 else _MAX_ERROR_BODY
            if most is None:
                return RegistryReply(200, response.headers, b"", chunks=self._stream(host, response))
            with response:
                body = self._read(response, most)
        if response.status == 200 and len(body) > most:
            raise GpugateError(
                f"{host} sent more than {limit} bytes for a small document. Check that it is a container registry."
            )
        return RegistryReply(response.status, response.headers, body)

    def _stream(self, host: str, response: http.client.HTTPResponse) -> Iterator[bytes]:
        with self._explaining(host), response:
            yield from iter(lambda: response.read(_STREAM_CHUNK), b"")
            if response.length:
                raise ConnectionError("the reply was cut short")

    @contextlib.contextmanager
    def _explaining(self, host: str) -> Iterator[None]:
        try:
            yield
        except urllib.error.URLError as error:
            raise self._explain(host, error.reason) from error
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise self._explain(host, error) from error

    def _read(self, response: http.client.HTTPResponse, limit: int) -> bytes:
        """Read to the end, or to just past `limit`."""
        deadline = time.monotonic() + self._timeout
        body = bytearray()
        while len(body) <= limit and (chunk := response.read1(65536)):
            body += chunk
            if time.monotonic() > deadline:
                raise TimeoutError("timed out")
        if len(body) <= limit and response.length:
            raise ConnectionError("the reply was cut short")
        return bytes(body)

    def _explain(self, host: str, cause: object) -> GpugateError:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return GpugateError(
                f"The certificate of {host} is not trusted ({cause.verify_message}). "
                f"Give its authority as ca_path, or put it in /etc/docker/certs.d/{host}/ca.crt."
            )
        if isinstance(cause, ssl.SSLError) and cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return NotTlsError(f"{host} does not speak TLS. Set tls to false if plain HTTP is intended.")
        if "timed out" in str(cause):
            return GpugateError(f"{host} gave no full answer in {self._timeout:g} s. Check it, or raise timeout.")
        # These errors quote the request, which may hold a token or a signed address.
        detail = "invalid address or token" if isinstance(cause, (ValueError, http.client.InvalidURL)) else str(cause)
        return GpugateError(f"Cannot read from {host} ({excerpt(detail)}). Check its name, the network and any proxy.")

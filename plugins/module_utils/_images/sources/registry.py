"""An image in a registry, with Docker's stored credentials. A layer is fetched only to be scanned, and never stored."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import parse_http_list

from ..._base.commands import run
from ..._base.errors import GpugateError
from ..._base.files import read_text
from ..._base.text import excerpt
from ..image import (
    DIGEST,
    DOCKER_HUB,
    Image,
    Reference,
    build_image,
    canonical_registry,
    digest_of,
    malformed_as_error,
    parse_platform,
    parse_reference,
    resolve_index,
)
from .transport import NotTlsError, RegistryReply, Transport, check_destination, is_loopback, retry_after

# Docker's user name for a secret that is an OAuth refresh token.
IDENTITY_TOKEN = "<token>"

_DOCKER_HUB_KEY = "https://index.docker.io/v1/"

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_MAX_MANIFEST = 4 * 2**20
_MAX_CONFIG = 8 * 2**20
_MAX_TOKEN = 2**20
_IF_LOCAL = " For an image that was built locally, name its repo, or `docker save` it and write docker-archive:PATH."
_DOCKER_CERTIFICATES = Path("/etc/docker/certs.d")


@dataclass(frozen=True)
class Credentials:
    username: str
    secret: str = field(repr=False)

    def basic_header(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.secret}".encode()).decode()


def stored_credentials(registry: str) -> Credentials | None:
    variable = "DOCKER_AUTH_CONFIG"
    from_variable = _from_auths(_parse(os.environ.get(variable), variable), registry, variable)
    if from_variable:
        return from_variable
    path = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")) / "config.json"
    try:
        config = _parse(read_text(path), str(path))
    except OSError as error:
        raise GpugateError(f"Cannot read {path}: {error.strerror}.") from error
    helper = _entry_for(config.get("credHelpers"), registry) or config.get("credsStore")
    return _from_helper(str(helper), registry) if helper else _from_auths(config, registry, str(path))


def _parse(text: str | None, origin: str) -> dict[str, Any]:
    try:
        document = json.loads(text) if text and text.strip() else {}
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise GpugateError(f"{origin} is not a JSON object.")
    return document


def _entry_for(table: object, registry: str) -> Any:
    if not isinstance(table, dict):
        return None
    # Older clients wrote whole URLs as keys.
    hosts = {canonical_registry(key.rpartition("://")[2].partition("/")[0]): key for key in reversed(table)}
    return table.get(_DOCKER_HUB_KEY if registry == DOCKER_HUB else registry) or table.get(hosts.get(registry))


def _from_auths(config: Mapping[str, Any], registry: str, origin: str) -> Credentials | None:
    entry = _entry_for(config.get("auths"), registry)
    if not isinstance(entry, dict):
        return None
    if entry.get("identitytoken"):
        return Credentials(IDENTITY_TOKEN, str(entry["identitytoken"]))
    if not entry.get("auth"):
        return Credentials(str(entry["username"]), str(entry.get("password", ""))) if entry.get("username") else None
    try:
        username, secret = base64.b64decode(str(entry["auth"])).decode().split(":", 1)
    except ValueError:
        raise GpugateError(f"The entry for {registry} in {origin} is not user:password in base64.") from None
    return Credentials(username, secret)


def _from_helper(helper: str, registry: str) -> Credentials | None:
    if not re.fullmatch(r"[\w.-]+", helper):
        raise GpugateError("The credential helper in Docker's config.json is not a plain name.")
    program = f"docker-credential-{helper}"
    output = run(program, "get", stdin=_DOCKER_HUB_KEY if registry == DOCKER_HUB else registry, timeout=30, check=False)
    if output.code and "credentials not found" in output.stdout + output.stderr:
        return None
    if output.code:
        raise GpugateError(f"{program} failed with status {output.code}.")
    answer = _parse(output.stdout, f"The answer of {program}")
    return Credentials(str(answer.get("Username", "")), str(answer["Secret"])) if answer.get("Secret") else None


@dataclass(frozen=True)
class RegistryAccess:
    """How to reach a registry. With `tls` unset, only a registry on loopback may answer in plain HTTP."""

    tls: bool | None = None
    validate_certs: bool = True
    ca_path: str | None = None
    credentials: Credentials | None = None
    timeout: float = 30


class Repository:
    def __init__(self, reference: Reference, access: RegistryAccess) -> None:
        self._reference = reference
        self._access = access
        self._transport = Transport(_tls_context(reference.registry, access), access.timeout)
        self._base = f"{'http' if access.tls is False else 'https'}://{reference.api_host}"
        self._authorization: dict[str, str] = {}
        self._identity = "No credentials were found."

    def manifest(self, name: str) -> tuple[dict[str, Any], str]:
        """Return the manifest or index that a tag or digest names, and its digest."""
        reply = self._get(f"manifests/{name}", _MAX_MANIFEST)
        document = self._parse(reply.body, "manifest")
        if document.get("schemaVersion") == 1:
            raise GpugateError(
                f"{self._reference} has a schema 1 manifest, which records no layer sizes. "
                "Push it again with a current Docker."
            )
        digest = name if DIGEST.fullmatch(name) else reply.headers.get("Docker-Content-Digest", "")
        if not DIGEST.fullmatch(digest):
            return document, f"sha256:{hashlib.sha256(reply.body).hexdigest()}"
        self._verify(reply.body, digest, "manifest")
        return document, digest

    def config(self, digest: str) -> dict[str, Any]:
        body = self._get(f"blobs/{digest}", _MAX_CONFIG).body
        self._verify(body, digest, "config")
        return self._parse(body, "config")

    def layer(self, digest: str) -> Iterable[bytes]:
        """Whoever reads the bytes checks them against the digest."""
        return self._get(f"blobs/{digest}", None).chunks

    def _verify(self, body: bytes, digest: str, what: str) -> None:
        algorithm, _separator, expected = digest.partition(":")
        if hashlib.new(algorithm, body).hexdigest() != expected:
            raise GpugateError(
                f"The {what} of {self._reference} does not match its digest {digest}. "
                "The registry or a proxy has damaged it: check them, and push the image again."
            )

    def _parse(self, body: bytes, what: str) -> dict[str, Any]:
        document = _json_object(body)
        if document is None:
            raise GpugateError(
                f"The {what} for {self._reference} is not a JSON object. "
                f"Check that {self._reference.registry} is a container registry, and that no proxy answers for it."
            )
        return document

    def _get(self, path: str, limit: int | None) -> RegistryReply:
        reply = self._send(path, limit)
        # Another host's challenge must not draw this registry's credentials.
        if reply.status == 401 and not reply.foreign:
            self._log_in(reply)
            reply = self._send(path, limit)
        if reply.status == 404 and path.startswith("blobs/"):
            raise GpugateError(
                f"{self._reference.registry} has the manifest of {self._reference}, but not its blob {path[6:25]}. "
                "It was deleted or never arrived: push the image again."
            )
        if reply.status != 200:
            raise self._failure(reply)
        return reply

    def _send(self, path: str, limit: int | None) -> RegistryReply:
        headers = {"Accept": ", ".join(_MANIFEST_TYPES), **self._authorization}
        try:
            return self._transport.request(f"{self._base}/v2/{self._reference.repository}/{path}", headers, limit)
        except NotTlsError:
            if self._access.tls or not is_loopback(self._base) or self._base.startswith("http:"):
                raise
            self._base = f"http://{self._reference.api_host}"
            return self._send(path, limit)

    def _log_in(self, refusal: RegistryReply) -> None:
        credentials = self._find_credentials()
        challenges = dict(map(parse_challenge, refusal.headers.get_all("WWW-Authenticate", [])))
        if "bearer" in challenges:
            self._authorization = {"Authorization": f"Bearer {self._token(challenges['bearer'], credentials)}"}
        elif "basic" in challenges and credentials:
            self._authorization = {"Authorization": credentials.basic_header()}
        else:
            raise self._failure(refusal)

    def _find_credentials(self) -> Credentials | None:
        try:
            credentials = self._access.credentials or stored_credentials(self._reference.registry)
        except GpugateError as error:
            # A public image needs none, so this matters only if the registry then refuses.
            self._identity = f"Docker's stored credentials are unusable: {error}"
            return None
        if credentials:
            self._identity = f"{'The given' if self._access.credentials else 'The stored'} credentials did not help."
        return credentials

    def _token(self, challenge: dict[str, str], credentials: Credentials | None) -> str:
        realm = challenge.get("realm", "")
        check_destination(self._base, realm)
        query = {"service": challenge.get("service", ""), "scope": f"repository:{self._reference.repository}:pull"}
        if credentials and credentials.username == IDENTITY_TOKEN:
            form = {**query, "grant_type": "refresh_token", "refresh_token": credentials.secret, "client_id": "gpugate"}
            reply = self._transport.request(realm, {}, _MAX_TOKEN, urlencode(form).encode())
        else:
            headers = {"Authorization": credentials.basic_header()} if credentials else {}
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
            reply = self._transport.request(url, headers, _MAX_TOKEN)
        if reply.status != 200:
            raise self._failure(reply)
        answer = self._parse(reply.body, "token")
        return str(answer.get("token") or answer.get("access_token") or "")

    def _failure(self, reply: RegistryReply) -> GpugateError:
        image, registry = self._reference, self._reference.registry
        local = _IF_LOCAL if registry == DOCKER_HUB else ""
        if reply.status in (401, 403) and not reply.foreign:
            return GpugateError(
                f"{registry} denies access to {image}, or has no such image{_complaint(reply)}. {self._identity} "
                f"Check the name, then run `docker login {registry}` or give username and password.{local}"
            )
        if reply.status == 404:
            return GpugateError(f"{registry} has no {image}. Check the name and the tag.{local}")
        if reply.status == 429:
            wait = retry_after(reply.headers)
            when = f"in {wait:.0f} s" if wait else "later"
            return GpugateError(
                f"{registry} is limiting requests (429). Run again {when}, or log in for a higher limit."
            )
        who = f"The host that {registry} redirects to" if reply.foreign else registry
        return GpugateError(f"{who} answered {reply.status} for {image}{_complaint(reply)}. Check it and run again.")


def parse_challenge(header: str) -> tuple[str, dict[str, str]]:
    scheme, _separator, rest = header.strip().partition(" ")
    pairs = (item.partition("=") for item in parse_http_list(rest))
    return scheme.lower(), {name.strip().lower(): value.strip().strip('"') for name, _separator, value in pairs}


def _json_object(body: bytes) -> dict[str, Any] | None:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def _complaint(reply: RegistryReply) -> str:
    try:
        return f" ({excerpt(str((_json_object(reply.body) or {})['errors'][0]['message']))})"
    except (LookupError, TypeError):
        return ""


def _tls_context(registry: str, access: RegistryAccess) -> ssl.SSLContext:
    context = ssl.create_default_context()
    authorities = [Path(access.ca_path)] if access.ca_path else sorted((_DOCKER_CERTIFICATES / registry).glob("*.crt"))
    for path in authorities:
        try:
            context.load_verify_locations(path)
        except OSError as error:
            raise GpugateError(f"Cannot load {path}: {error.strerror}. Give a PEM file of certificates.") from error
    if not access.validate_certs:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def fetch_image(name: str, platform: str, access: RegistryAccess) -> Image:
    return open_image(name, platform, access)[0]


def open_image(name: str, platform: str, access: RegistryAccess) -> tuple[Image, Repository]:
    reference, platform = parse_reference(name), parse_platform(platform)
    repository = Repository(reference, access)
    top, digest = repository.manifest(reference.digest or reference.tag)
    with malformed_as_error(str(reference)):
        manifest, chosen, others = resolve_index(
            str(reference), top, platform, lambda each: repository.manifest(each)[0]
        )
        config = repository.config(digest_of(manifest["config"]))
        image = build_image(str(reference), chosen or digest, manifest, config)
    return replace(image, other_architectures=others), repository

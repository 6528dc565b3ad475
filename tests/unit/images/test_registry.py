import base64
import json
import socket
from urllib.parse import parse_qs

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._images.sources import transport
from ansible_collections.gpugate.host.plugins.module_utils._images.sources.registry import (
    Credentials,
    RegistryAccess,
    fetch_image,
    stored_credentials,
)
from support.image_samples import THREE_COPIES, digest, documents, index
from support.image_server import scripted_server

MANIFEST, CONFIG = documents(*THREE_COPIES)
TAG_PATH, CONFIG_PATH = "/v2/app/manifests/latest", f"/v2/app/blobs/{digest(CONFIG)}"
LOGIN = Credentials("me", "open:sesame")


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_AUTH_CONFIG", raising=False)
    return tmp_path / "config.json"


@pytest.fixture
def registry():
    with scripted_server() as server:
        server.routes.update({TAG_PATH: (200, {}, MANIFEST), CONFIG_PATH: (200, {}, CONFIG)})
        yield server


@pytest.fixture
def other():
    with scripted_server() as server:
        yield server


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(transport.time, "sleep", seconds.append)
    return seconds


def fetch(registry, suffix="", platform="linux/amd64", **access):
    return fetch_image(f"{registry.host}/app{suffix}", platform, RegistryAccess(tls=False, **access))


def protect(registry, challenge, expected):
    def guarded(reply):
        return lambda request: (
            reply if request.authorization == expected else (401, {"WWW-Authenticate": challenge}, b"")
        )

    registry.routes.update({path: guarded(reply) for path, reply in registry.routes.items()})


def test_only_the_manifest_and_the_config_are_read(registry):
    image = fetch(registry, credentials=LOGIN)
    assert (image.digest, len(image.layers)) == (digest(MANIFEST), 6)
    assert [(each.path, each.authorization) for each in registry.requests] == [(TAG_PATH, ""), (CONFIG_PATH, "")]


def test_an_index_is_resolved_by_platform(registry):
    registry.routes[TAG_PATH] = (200, {}, index(unknown=b"a", amd64=b"b", arm64=MANIFEST))
    registry.routes[f"/v2/app/manifests/{digest(MANIFEST)}"] = (200, {}, MANIFEST)
    assert fetch(registry, platform="linux/arm64").digest == digest(MANIFEST)


def test_a_token_is_fetched_once_with_the_credentials(registry, other):
    other.routes["/token"] = (200, {}, b'{"access_token": "t"}')
    protect(registry, f'Bearer realm="http://{other.host}/token",service="a,b",scope="x:pull,push"', "Bearer t")
    fetch(registry, credentials=LOGIN)
    (request,) = other.requests
    assert base64.b64decode(request.authorization.removeprefix("Basic ")) == b"me:open:sesame"
    assert parse_qs(request.query) == {"service": ["a,b"], "scope": ["repository:app:pull"]}


def test_an_identity_token_is_posted(registry, other, docker_config):
    docker_config.write_text(json.dumps({"auths": {registry.host: {"identitytoken": "refresh"}}}))
    other.routes["/token"] = (200, {}, b'{"access_token": "t"}')
    protect(registry, f'Bearer realm="http://{other.host}/token"', "Bearer t")
    fetch(registry)
    assert parse_qs(other.requests[0].body.decode())["refresh_token"] == ["refresh"]


def test_a_broken_credential_store_matters_only_for_a_private_image(registry, other, docker_config):
    docker_config.write_text('{"credsStore": "absent"}')
    other.routes["/token"] = (200, {}, b'{"token": "t"}')
    protect(registry, f'Bearer realm="http://{other.host}/token"', "Bearer t")
    assert fetch(registry).layers
    other.routes["/token"] = (401, {}, b"")
    with pytest.raises(GpugateError, match="docker-credential-absent"):
        fetch(registry)


def test_a_token_that_is_no_header_is_not_quoted(registry, other):
    other.routes["/token"] = (200, {}, b'{"token": "opensesame\\nX: y"}')
    protect(registry, f'Bearer realm="http://{other.host}/token"', "never")
    with pytest.raises(GpugateError, match=r"\(invalid address or token\)"):
        fetch(registry)


def test_credentials_follow_a_redirect_only_within_the_registry(registry, other):
    registry.routes[CONFIG_PATH] = (307, {"Location": "/moved"}, b"")
    registry.routes["/moved"] = (302, {"Location": f"http://{other.host}/blob"}, b"")
    other.routes["/blob"] = (200, {}, CONFIG)
    protect(registry, 'Basic realm="x"', LOGIN.basic_header())
    assert fetch(registry, credentials=LOGIN).history
    assert [request.authorization for request in other.requests] == [""]


def test_another_hosts_challenge_draws_no_credentials(registry, other):
    registry.routes[CONFIG_PATH] = (307, {"Location": f"http://{other.host}/blob"}, b"")
    other.routes["/blob"] = (401, {"WWW-Authenticate": f'Bearer realm="http://{other.host}/token"'}, b"")
    with pytest.raises(GpugateError, match="redirects to answered 401"):
        fetch(registry, credentials=LOGIN)
    assert [(request.path, request.authorization) for request in other.requests] == [("/blob", "")]


@pytest.mark.parametrize("destination", ["http://b.example/x", "file:///x", "ftp://b.example/x", "https://[", ""])
def test_https_leads_only_to_https(destination):
    with pytest.raises(GpugateError, match="not a plain HTTPS address"):
        transport.check_destination("https://a.example/x", destination)


def test_a_short_rate_limit_is_waited_out(registry, waits):
    replies = iter([(429, {"Retry-After": "3"}, b""), (503, {}, b""), (200, {}, MANIFEST)])
    registry.routes[TAG_PATH] = lambda _: next(replies)
    assert fetch(registry).layers
    assert waits == [3, 2]


@pytest.mark.parametrize(
    ("headers", "expected_waits", "cure"),
    [
        ({"Retry-After": "3600"}, [], "in 3600 s"),
        ({"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, [], "Run again in"),
        ({"Retry-After": "soon"}, [1, 2, 4], "later"),
    ],
)
def test_a_lasting_rate_limit_is_reported(registry, waits, headers, expected_waits, cure):
    registry.routes[TAG_PATH] = (429, headers, b"")
    with pytest.raises(GpugateError, match=cure):
        fetch(registry)
    assert waits == expected_waits


def edited(**changes):
    return json.dumps({**json.loads(MANIFEST), **changes}).encode()


BAD_REPLIES = {
    "manifest of .* does not match its digest": (TAG_PATH, 200, {"Docker-Content-Digest": digest(b"")}, MANIFEST),
    "config of .* does not match its digest": (CONFIG_PATH, 200, {}, CONFIG + b" "),
    "more than 4194304 bytes": (TAG_PATH, 200, {}, b" " * 5 * 2**20),
    "cut short": (TAG_PATH, 200, {"Content-Length": "9999"}, b"{"),
    "not a JSON object. Check": (TAG_PATH, 200, {}, b"<html>"),
    "not a JSON object": (TAG_PATH, 200, {}, b"[" * 100_000),
    "schema 1": (TAG_PATH, 200, {}, b'{"schemaVersion": 1}'),
    "is an artifact": (TAG_PATH, 200, {}, edited(config={"mediaType": "application/vnd.cncf.helm.config.v1+json"})),
    "malformed .KeyError": (TAG_PATH, 200, {}, b"{}"),
    "not a number of bytes": (TAG_PATH, 200, {}, edited(layers=[{"digest": digest(b""), "size": "1"}])),
    "neither sha256": (TAG_PATH, 200, {}, b'{"manifests": [{"digest": "../../x"}]}'),
    "redirects more than": (TAG_PATH, 302, {"Location": TAG_PATH}, b""),
    "Check the name and the tag": (TAG_PATH, 404, {}, b""),
    "No credentials were found": (TAG_PATH, 401, {"WWW-Authenticate": "Basic"}, b""),
    "but not its blob sha256:.* push the image again": (CONFIG_PATH, 404, {}, b""),
    "no such image .quota exceeded": (TAG_PATH, 403, {}, b'{"errors": [{"message": "quota exceeded"}]}'),
    "answered 500 .*disk full": (TAG_PATH, 500, {}, b'{"errors": [{"message": "disk full"}]}'),
}


@pytest.mark.parametrize("cause", BAD_REPLIES)
def test_bad_replies_name_the_cause(registry, cause):
    path, *reply = BAD_REPLIES[cause]
    registry.routes[path] = reply
    with pytest.raises(GpugateError, match=cause):
        fetch(registry)


def test_a_pinned_digest_outranks_the_tag_and_the_registrys_word(registry):
    pinned = digest(b"another manifest")
    registry.routes[f"/v2/app/manifests/{pinned}"] = (200, {"Docker-Content-Digest": digest(MANIFEST)}, MANIFEST)
    with pytest.raises(GpugateError, match="does not match its digest"):
        fetch(registry, f":latest@{pinned}")


def test_a_silent_server_and_a_closed_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        name = f"127.0.0.1:{listener.getsockname()[1]}/app"
        with pytest.raises(GpugateError, match="refused"):
            fetch_image(name, "amd64", RegistryAccess())
        listener.listen()
        with pytest.raises(GpugateError, match="no full answer"):
            fetch_image(name, "amd64", RegistryAccess(timeout=0.05))


def auths(key, pair):
    return {"auths": {key: {"auth": base64.b64encode(pair).decode()}}}


def test_stored_credentials_in_dockers_order(docker_config, tmp_path, monkeypatch):
    for name in ("store", "own"):
        helper = tmp_path / f"docker-credential-{name}"
        helper.write_text(f"""#!/bin/sh\nread -r key; printf '{{"Username": "{name}", "Secret": "%s"}}' "$key"\n""")
        helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    hub = "https://index.docker.io/v1/"
    config = {}
    for addition, expected in [
        (auths("other.example", b"a:b"), None),
        (auths(hub, b"file:a:b"), Credentials("file", "a:b")),
        ({"credsStore": "store"}, Credentials("store", hub)),
        ({"credHelpers": {hub: "own"}}, Credentials("own", hub)),
    ]:
        config.update(addition)
        docker_config.write_text(json.dumps(config))
        assert stored_credentials("docker.io") == expected
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps(auths("docker.io", b"variable:x")))
    assert stored_credentials("docker.io") == Credentials("variable", "x")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "not a JSON object"), (json.dumps(auths("a.example", b"x")), "base64"), ('{"credsStore": "../x"}', "plain")],
)
def test_damaged_stored_credentials(docker_config, text, cause):
    docker_config.write_text(text)
    with pytest.raises(GpugateError, match=cause):
        stored_credentials("a.example")

import base64
import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._images.sources.registry import (
    Credentials,
    RegistryAccess,
    fetch_image,
)
from support.corpus import corpus
from support.image_layers import blobs, torch
from support.image_reading import examine_named, verdict_on
from support.image_samples import T4

LOGIN = Credentials("me", "open:sesame")


@pytest.fixture(autouse=True)
def no_stored_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_AUTH_CONFIG", raising=False)


def fetch(registry, name="app", platform="linux/amd64", **access):
    return fetch_image(f"{registry.host}/{name}", platform, RegistryAccess(**access))


def test_platforms_and_digests(registry):
    arm = fetch(registry, platform="linux/arm64")
    assert (arm.platform, fetch(registry).platform) == ("linux/arm64", "linux/amd64")
    assert fetch(registry, f"app@{arm.digest}").layers == arm.layers


def test_layers_are_read(registry, storage):
    storage.publish("whole", *blobs([torch()]))
    assert verdict_on(examine_named(f"{registry.host}/whole"), T4)["verdict"] == "incompatible"


def test_plain_http_is_refused_when_tls_is_demanded(registry):
    with pytest.raises(GpugateError, match="does not speak TLS"):
        fetch(registry, tls=True)


def test_every_captured_image_is_read(registry, storage):
    for entry in json.loads(corpus("cuda/images/index.json").read_text()):
        folder = corpus("cuda/images") / entry["dir"]
        storage.publish("captured", (folder / "manifest.json").read_bytes(), (folder / "config.json").read_bytes())
        assert sum(layer.size for layer in fetch(registry, "captured").layers) == entry["compressed_bytes"]


def test_tls_and_basic_auth(basic_registry, authority, tmp_path):
    with pytest.raises(GpugateError, match="is not trusted"):
        fetch(basic_registry, credentials=LOGIN)
    with pytest.raises(GpugateError, match="No credentials were found"):
        fetch(basic_registry, ca_path=authority.crt_path)
    with pytest.raises(GpugateError, match="The given credentials did not help"):
        fetch(basic_registry, ca_path=authority.crt_path, credentials=Credentials("me", "wrong"))
    assert fetch(basic_registry, validate_certs=False, credentials=LOGIN).layers
    stored = {"auths": {basic_registry.host: {"auth": base64.b64encode(b"me:open:sesame").decode()}}}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert fetch(basic_registry, ca_path=authority.crt_path).layers


def test_token_auth_and_a_redirected_config(token_registry):
    with pytest.raises(GpugateError, match="docker login"):
        fetch(token_registry)
    assert fetch(token_registry, credentials=LOGIN).history
    assert [request.authorization for request in token_registry.blob_requests] == [""]

import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._images.image import (
    choose_manifest,
    parse_platform,
    parse_reference,
)
from support.corpus import corpus

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("typed", "full"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest"),
        (" ubuntu:24.04\n", "docker.io/library/ubuntu:24.04"),
        ("nvidia/cuda:12.6.3-base", "docker.io/nvidia/cuda:12.6.3-base"),
        ("index.docker.io/ubuntu", "docker.io/library/ubuntu:latest"),
        ("localhost/a", "localhost/a:latest"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("Registry/a/b_c:V1", "registry/a/b_c:V1"),
        ("[::1]:5000/a", "[::1]:5000/a:latest"),
        (f"example.org/a@{DIGEST}", f"example.org/a@{DIGEST}"),
        (f"a:1@{DIGEST}", f"docker.io/library/a:1@{DIGEST}"),
    ],
)
def test_references(typed, full):
    assert str(parse_reference(typed)) == full


def test_docker_hub_has_its_api_elsewhere():
    assert parse_reference("ubuntu").api_host == "registry-1.docker.io"


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "a name is"),
        ("Ubuntu", "lower-case"),
        ("a/../b", "a name is"),
        ("a:", "a tag is"),
        ("a:1?x", "a tag is"),
        ("https://example.org/a", "scheme"),
        ("example.org:99999/a", "host name"),
        ("a@sha256:abc", "a digest is"),
        ("me:opensesame@example.org/a", r"'\.\.\.@example.org/a'"),
    ],
)
def test_bad_references(typed, cause):
    with pytest.raises(GpugateError, match=cause):
        parse_reference(typed)


@pytest.mark.parametrize(
    ("typed", "platform"),
    [("Linux/x86_64 ", "linux/amd64"), ("aarch64", "linux/arm64"), ("linux/arm64/v8", "linux/arm64")],
)
def test_platforms(typed, platform):
    assert parse_platform(typed) == platform


@pytest.mark.parametrize("name", ["oci-index-with-attestation", "docker-manifest-list"])
def test_captured_indexes(name):
    index = json.loads(corpus(f"cuda/indexes/{name}.json").read_text())
    (wanted,) = (entry["digest"] for entry in index["manifests"] if entry["platform"]["architecture"] == "amd64")
    assert choose_manifest(name, index, "linux/amd64") == wanted
    with pytest.raises(GpugateError, match="it has: linux/amd64") as refusal:
        choose_manifest(name, index, "linux/s390x")
    assert "unknown" not in str(refusal.value)

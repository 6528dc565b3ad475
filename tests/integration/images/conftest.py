"""Debian's docker-registry on loopback, and ansible-playbook with hosts that are all this machine."""

import base64
import contextlib
import datetime
import ipaddress
import json
import shutil
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from lab import warm
from support.image_samples import THREE_COPIES, base_env, digest, documents, index, run
from support.image_server import scripted_server

# me, with the password open:sesame.
HTPASSWD = "me:$2b$04$FSUfkw6u46H1xMPGbWknH.7rJhLrMw16Fv0DsIrhn51c0Rymf25Zm\n"
LOGIN = "Basic " + base64.b64encode(b"me:open:sesame").decode()


def publish(storage, name, manifest, *blobs, children=()):
    """Lay an image out in the registry's storage. A push would need the layers, and these have none to be read."""

    def write(path, content):
        path = storage / "docker/registry/v2" / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    for kind, bodies in (("_manifests/revisions", [manifest, *children]), ("_layers", blobs)):
        for body in bodies:
            value = digest(body).removeprefix("sha256:")
            write(f"blobs/sha256/{value[:2]}/{value}/data", body)
            write(f"repositories/{name}/{kind}/sha256/{value}/link", digest(body).encode())
    write(f"repositories/{name}/_manifests/tags/latest/current/link", digest(manifest).encode())


@pytest.fixture(scope="session")
def storage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("storage")
    amd64, amd64_config = documents(*THREE_COPIES)
    arm64, arm64_config = documents(base_env("12.6"), [("ADD rootfs.tar /", 1)], "arm64")
    publish(folder, "app", index(arm64=arm64, amd64=amd64), amd64_config, arm64_config, children=[amd64, arm64])
    steps = [(run("DB_PASSWORD=hunter2 echo {{ 6 * 7 }}"), 10**9)]
    publish(folder, "next", *documents(base_env("13.0", 535), steps))
    return SimpleNamespace(path=folder, publish=lambda *parts: publish(folder, *parts))


@contextlib.contextmanager
def running_registry(folder, storage, http=(), **settings):
    program = shutil.which("docker-registry")
    if not program:
        pytest.fail("These tests need a registry: apt-get install docker-registry")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    host = f"127.0.0.1:{address[1]}"
    config, log = folder / "registry.yml", folder / "registry.log"
    storage_settings = {"filesystem": {"rootdirectory": str(storage.path)}}
    config.write_text(
        json.dumps({"version": "0.1", "storage": storage_settings, "http": {"addr": host, **dict(http)}, **settings})
    )
    with log.open("w") as output, subprocess.Popen([program, "serve", config], stdout=output, stderr=output) as process:
        try:
            while not accepts(address):
                assert process.poll() is None, log.read_text()
                time.sleep(0.02)
            yield SimpleNamespace(host=host, log=log)
        finally:
            process.terminate()


def accepts(address):
    with socket.socket() as client:
        return client.connect_ex(address) == 0


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """One self-signed certificate, which serves TLS and signs tokens."""
    folder = tmp_path_factory.mktemp("authority")
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "crt").write_bytes(certificate.public_bytes(pem))
    (folder / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return SimpleNamespace(key=key, certificate=certificate, crt_path=str(folder / "crt"), key_path=str(folder / "key"))


@pytest.fixture
def registry(tmp_path_factory, storage):
    with running_registry(tmp_path_factory.mktemp("open"), storage) as running:
        yield running


@pytest.fixture
def basic_registry(tmp_path_factory, storage, authority):
    folder = tmp_path_factory.mktemp("basic")
    (folder / "htpasswd").write_text(HTPASSWD)
    tls = {"certificate": authority.crt_path, "key": authority.key_path}
    auth = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
    with running_registry(folder, storage, {"tls": tls}, auth=auth) as running:
        yield running


@pytest.fixture
def token_registry(tmp_path_factory, storage, authority):
    """Lets `me` pull `app`, and redirects blobs to another server, as the large registries do."""

    def issue(request):
        access = [{"type": "repository", "name": "app", "actions": ["pull"]}] if request.authorization == LOGIN else []
        return 200, {}, json.dumps({"token": signed_token(authority, access)}).encode()

    with scripted_server() as tokens, scripted_server() as blobs:
        tokens.routes["/token"] = issue
        for blob in storage.path.rglob("data"):
            blobs.routes[f"/{blob.relative_to(storage.path)}"] = (200, {}, blob.read_bytes())
        token = {
            "realm": f"http://{tokens.host}/token",
            "service": "test",
            "issuer": "test",
            "rootcertbundle": authority.crt_path,
        }
        middleware = {"storage": [{"name": "redirect", "options": {"baseurl": f"http://{blobs.host}"}}]}
        folder = tmp_path_factory.mktemp("token")
        with running_registry(folder, storage, auth={"token": token}, middleware=middleware) as running:
            yield SimpleNamespace(host=running.host, blob_requests=blobs.requests)


def signed_token(authority, access):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    chain = [base64.b64encode(authority.certificate.public_bytes(serialization.Encoding.DER)).decode()]
    claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 600, "access": access}
    body = b".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "RS256", "x5c": chain}, claims))
    return (body + b"." + encoded(authority.key.sign(body, padding.PKCS1v15(), hashes.SHA256()))).decode()


@pytest.fixture
def play(tmp_path):
    """Run a playbook, or a list of tasks. `hosts` maps a name to its GPU inventory, or to its own variables."""

    def run_playbook(playbook, *arguments, hosts=(), **variables):
        group = {}
        for name, facts in dict(hosts).items():
            path = tmp_path / f"{name}.json"
            local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
            group[name] = {**local, "gpugate_inventory_path": str(path), **({} if "gpus" in facts else facts)}
            if "gpus" in facts:
                path.write_text(json.dumps(facts))
        inventory = tmp_path / "hosts.yml"
        inventory.write_text(json.dumps({"gpu_hosts": {"hosts": group}}))
        if not isinstance(playbook, str):
            tasks, playbook = playbook, tmp_path / "play.yml"
            playbook.write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
        command = ["-i", str(inventory), str(playbook), "-e", json.dumps(variables), *arguments]
        result = warm.ansible_playbook(command, {"DOCKER_CONFIG": str(tmp_path), "DOCKER_AUTH_CONFIG": ""})
        return subprocess.CompletedProcess(command, result.code, result.output)

    return run_playbook

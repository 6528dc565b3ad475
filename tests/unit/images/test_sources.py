import json
import os
import socketserver
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig, RepoConfig
from ansible_collections.gpugate.host.plugins.module_utils._images.answers import describe_layers
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda.cards import recorded_cards
from ansible_collections.gpugate.host.plugins.module_utils._images.layers import scan
from support import status
from support.image_layers import SITE, blob_name, blobs, gzipped, layout, saved, symlink, tar, torch, write_files, zstd
from support.image_reading import examine_named, verdict_on
from support.image_samples import T4, digest, index
from support.image_server import scripted_server

LAYERS = [torch("2.3.0", "12.1"), {"big": bytes(300_000)}, torch(), {"big": bytes(300_000)}]
IMAGE, OTHER = blobs(LAYERS), blobs([torch("2.3.0", "12.1")])
IDENTITY = digest(IMAGE[1])


def is_read_whole(examined):
    answer = verdict_on(examined, T4)
    return (answer["runtime_cuda"], answer["decided_by"]) == ("13.0", f"/{SITE}/torch/version.py")


def before_docker_25():
    _manifest, config, *layers = blobs(LAYERS, bytes)
    files = {f"{number}/layer.tar": layer for number, layer in enumerate(layers)}
    listed = [{"Config": "c.json", "RepoTags": None, "Layers": list(files)}]
    return tar(
        {
            **files,
            "0/VERSION": "1.0",
            "3/layer.tar": symlink("../1/layer.tar"),
            "c.json": config,
            "manifest.json": json.dumps(listed),
        }
    )


ARCHIVES = {
    "classic": lambda: saved(dev=blobs(LAYERS, bytes)),
    "containerd": lambda: saved(dev=IMAGE),
    "zstd layers": lambda: saved(dev=blobs(LAYERS, zstd)),
    "piped through gzip": lambda: gzipped(saved(dev=blobs(LAYERS, bytes))),
    "before Docker 25": before_docker_25,
    "an OCI layout, with a blob that is no layer": lambda: tar({**layout(dev=IMAGE), blob_name(b"x"): "x"}),
}


@pytest.mark.parametrize("kind", ARCHIVES)
def test_archives(tmp_path, kind):
    (tmp_path / "a:b.tar").write_bytes(ARCHIVES[kind]())
    examined = examine_named(f"docker-archive:{tmp_path}/a:b.tar")
    assert is_read_whole(examined)
    unread = examine_named(f"docker-archive:{tmp_path}/a:b.tar", read_layers=False)
    assert (unread.image, unread.tree) == (examined.image, None)
    assert [path.name for path in tmp_path.iterdir()] == ["a:b.tar"]


def test_one_of_several_images_is_chosen_by_its_tag(tmp_path):
    (tmp_path / "a.tar").write_bytes(saved(old=OTHER, new=IMAGE))
    write_files(tmp_path / "oci", layout(old=OTHER, new=IMAGE))
    for name, tag in (
        (f"docker-archive:{tmp_path}/a.tar", "docker.io/library/app:new"),
        (f"oci:{tmp_path}/oci", "new"),
    ):
        assert is_read_whole(examine_named(f"{name}:{tag}"))
        for wrong in (name, f"{name}:gone"):
            with pytest.raises(GpugateError, match=r"add a colon and one of .*old, .*new"):
                examine_named(wrong)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("app.tar", "Write docker-archive:PATH"),
        ("./build", "looks like a path"),
        ("0123456789ab", "is an image ID"),
        (IDENTITY, "is an image ID"),
        ("oci:", "Give its path"),
        ("docker-archive:{}/gone.tar", "There is no"),
        ("docker-archive:{}", "For an OCI folder"),
        ("oci:{}", "There is no file .*index.json"),
        ("docker-archive:{}/exported", "not `docker export`"),
        ("docker-archive:{}/text", "not a tar archive"),
        ("docker-archive:{}/partial", "is malformed"),
        ("docker-archive:{}/damaged", "does not match its digest"),
    ],
)
def test_a_mistaken_source_names_the_cure(tmp_path, name, cause):
    listed = json.dumps([{"Config": blob_name(OTHER[1]), "Layers": [blob_name(OTHER[2])]}])
    partial = {blob_name(OTHER[1]): OTHER[1], "manifest.json": listed}
    damaged = tar({**partial, blob_name(OTHER[2]): IMAGE[3]})
    write_files(
        tmp_path, {"exported": tar({"bin/sh": "1"}), "text": b"x" * 600, "partial": tar(partial), "damaged": damaged}
    )
    with pytest.raises(GpugateError, match=cause):
        examine_named(name.format(tmp_path))


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with scripted_server() as server:
        server.routes = {f"/v2/app/blobs/{digest(body)}": (200, {}, body) for body in IMAGE}
        server.routes["/v2/app/manifests/latest"] = (200, {}, IMAGE[0])
        yield server


def layers_fetched(registry, **options):
    registry.requests.clear()
    examined = examine_named(f"{registry.host}/app", tls=False, **options)
    assert is_read_whole(examined)
    return len(registry.requests) - 2


def test_each_layer_is_fetched_once_and_then_comes_from_the_cache(registry, tmp_path):
    cache = tmp_path / "cache"
    assert (layers_fetched(registry, cache_dir=str(cache), check_mode=True), cache.exists()) == (3, False)
    assert [layers_fetched(registry, cache_dir=str(cache)) for _ in range(2)] == [3, 0]
    assert {path.stat().st_mode & 0o077 for path in (cache, *cache.iterdir())} == {0}
    for damage, path in zip(("{", '{"format": 1}', '{"format": 2}'), cache.glob("scan-*")):
        path.write_text(damage)
    assert [layers_fetched(registry, cache_dir=str(cache)) for _ in range(2)] == [3, 0]


def test_a_cache_that_cannot_be_written_is_only_a_note(registry, tmp_path):
    (tmp_path / "file").touch()
    examined = examine_named(f"{registry.host}/app", tls=False, cache_dir=str(tmp_path / "file/cache"))
    assert is_read_whole(examined)
    assert "read again next time" in describe_layers(examined, [])["notes"][-1]


def test_a_long_read_reports_its_progress(registry, tmp_path, monkeypatch):
    layers_fetched(registry, progress_file=str(tmp_path / "progress"))
    assert not (tmp_path / "progress").exists()
    monkeypatch.setattr(scan, "_REPORT_EVERY", 0)
    layers_fetched(registry, progress_file=str(tmp_path / "progress"))
    assert (tmp_path / "progress").read_text().endswith(f"Reading {registry.host}/app:latest: 2 kB of 2 kB\n")


def test_a_download_that_breaks_off_is_named(registry):
    registry.routes[f"/v2/app/blobs/{digest(IMAGE[2])}"] = (200, {"Content-Length": "9999"}, IMAGE[2][:50])
    with pytest.raises(GpugateError, match=r"Cannot read from .*cut short"):
        layers_fetched(registry)


def test_an_index_gives_the_hosts_own_platform_and_another_is_not_held_against_them(registry):
    arm = blobs([torch("2.3.0", "12.1")], architecture="arm64")
    registry.routes.update({f"/v2/app/blobs/{digest(body)}": (200, {}, body) for body in arm})
    registry.routes.update({f"/v2/app/manifests/{digest(each[0])}": (200, {}, each[0]) for each in (arm, IMAGE)})
    registry.routes["/v2/app/manifests/latest"] = (200, {}, index(amd64=IMAGE[0], arm64=arm[0]))
    examined = examine_named(f"{registry.host}/app", tls=False, cards=recorded_cards([T4], "native", "aarch64"))
    verdicts = [verdict_on(examined, T4, machine=machine)["verdict"] for machine in ("aarch64", "x86_64", "ppc64le")]
    assert verdicts == ["native", "unknown", "incompatible"]


class Daemon(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path.rpartition("/")[2])
        details = {"Id": IDENTITY, "Os": "linux", "Architecture": "amd64", "Config": {"Env": ["CUDA_VERSION=12.1"]}}
        history = [{"CreatedBy": "RUN pip install -r r.txt", "Size": 10**9}, {"CreatedBy": "ENV A=1", "Size": 0}]
        code, body = {
            "/images/app:dev/json": (200, json.dumps(details).encode()),
            "/images/broken/json": (500, b"disk full"),
            f"/images/{IDENTITY}/history": (200, json.dumps(history).encode()),
            f"/images/{IDENTITY}/get": (200, saved(dev=IMAGE)),
        }.get(self.path, (404, b""))
        self.wfile.write(b"HTTP/1.0 %d x\r\n\r\n%b" % (code, body))


@pytest.fixture
def daemon(monkeypatch):
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.UnixStreamServer(f"{folder}/vision.sock", Daemon) as server,
    ):
        monkeypatch.setattr(paths, "RUN_DIR", Path(folder))
        server.asked = []
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_a_daemon_sends_an_image_only_when_its_layers_are_wanted_and_not_known(daemon, tmp_path):
    described = describe_layers(examine_named("app:dev", repo="vision", read_layers=False), [])
    assert (described["size"], described["gpu_code"]["unseen"]) == (
        10**9,
        ["step 1 installs packages from a file or a folder"],
    )
    first, second = (examine_named("app:dev", repo="vision", cache_dir=str(tmp_path)) for _ in range(2))
    assert is_read_whole(second)
    assert describe_layers(first, []) == describe_layers(second, [])
    assert daemon.asked == ["json", "history", "json", "get", "json"]


@pytest.mark.parametrize(
    ("image", "repo", "cause"),
    [
        ("gone", "vision", "has no image gone"),
        ("broken", "vision", "500 for broken: disk full"),
        ("app", "nlp", "no repo nlp"),
        ("app", "../engine/vision", "not a repo's name"),
        ("oci:x", "vision", "and no repo"),
    ],
)
def test_a_daemons_failures(daemon, image, repo, cause):
    with pytest.raises(GpugateError, match=cause):
        examine_named(image, repo=repo)


@pytest.fixture
def member(daemon, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setattr(paths, "HOST_CONFIG", tmp_path / "host.json")
    (tmp_path / "inventory.json").write_text(json.dumps({**status.inventory(status.gpu(0, **T4)), "machine": "x86_64"}))
    repos = {"nlp": RepoConfig(0), "vision": RepoConfig(1)}
    paths.HOST_CONFIG.write_text(HostConfig(inventory_path=str(tmp_path / "inventory.json"), repos=repos).to_text())


def test_gpugate_image_gives_both_answers(member, capfd):
    assert main(["gpugate", "image", "app:dev"]) == 0
    shown = " ".join(capfd.readouterr().out.split())
    for words in (f"incompatible on {os.uname().nodename}", "whl/cu126", "Largest layers 300 kB"):
        assert words in shown
    assert main(["gpugate", "image", "app:dev", "--repo", "vision", "-o", "json"]) == 0
    assert json.loads(capfd.readouterr().out)["images"][0]["digest"] == IDENTITY


def test_gpugate_image_asks_which_repo_only_when_it_cannot_tell(member, caplog, monkeypatch):
    paths.gate_socket("nlp").touch()
    assert main(["gpugate", "image", "app:dev"]) == main(["gpugate", "image", "app:dev", "--repo", "x"]) == 1
    assert "--repo or DOCKER_HOST: nlp, vision" in caplog.text
    assert "no repo 'x'. It has: nlp, vision" in caplog.text
    monkeypatch.setenv("DOCKER_HOST", f"unix://{paths.gate_socket('vision')}")
    assert main(["gpugate", "image", "app:dev"]) == 0

"""`gpugate import` between two engines that only store things."""

import itertools
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.files import locked
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import (
    HostConfig,
    RepoConfig,
    read_host_config,
)
from ansible_collections.gpugate.host.plugins.module_utils._repos.move_in import importer
from ansible_collections.gpugate.host.plugins.module_utils._repos.move_in.leftovers import partial_volumes
from ansible_collections.gpugate.host.plugins.module_utils._system import systemd
from ansible_collections.gpugate.host.plugins.module_utils._system.disk import Room
from ansible_collections.gpugate.host.plugins.module_utils._system.engine import machine
from support.store_engine import StoreEngine, failure

WHOLE = {"data": {"volume/rows": b"1 2 3"}}


@pytest.fixture
def engines(monkeypatch):
    # pytest's own folders are too long for socket paths.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for constant, path in {"HOST_CONFIG": "host.json", "LEDGER": "ledger.json", "RUN_DIR": "run"}.items():
            monkeypatch.setattr(paths, constant, folder / path)
        monkeypatch.setattr(machine, "SOCKET", folder / "docker.sock")
        monkeypatch.setattr(systemd, "running_units", lambda *units: set(units))
        monkeypatch.setattr(os, "geteuid", lambda: 0)
        monkeypatch.setattr(importer, "run", lambda *_sync, **_options: None)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{paths.engine_socket('team')}")
        paths.HOST_CONFIG.write_text(
            HostConfig(data_root=name, disk_reserve=1, repos={"team": RepoConfig(0)}).to_text()
        )
        for file in (paths.engine_socket("team"), folder / "team" / paths.MARKER):
            file.parent.mkdir(parents=True)
        file.touch()
        old, new = StoreEngine(machine.SOCKET), StoreEngine(paths.engine_socket("team"))
        old.add_image(1, "web:latest", "registry:5000/web:1")
        (old.add_volume("data", Labels={"project": "shop", "com.docker.volume.anonymous": ""}) / "rows").write_text(
            "1 2 3"
        )
        yield old, new
        for engine in (old, new):
            engine.shutdown()
            engine.server_close()
        assert {seen.line.split()[0] for seen in old.seen} <= {"GET"}


@pytest.fixture
def gpugate(capfd, caplog):
    def run(arguments, code=0):
        caplog.clear()
        assert main(["gpugate", "import", "--repo", "team", *arguments.split()]) == code
        return "".join(capfd.readouterr()) + caplog.text

    return run


def problems():
    return list(partial_volumes(read_host_config()))


def writes(engine):
    return [seen.line for seen in engine.seen if not seen.line.startswith("GET")]


def test_what_is_named_is_copied_once_with_progress(engines, gpugate):
    _old, new = engines
    said = gpugate("--image web web:latest --volume data --volume data")
    assert "volume data: .................... 0 B of about" in said
    assert "2 copied, 0 there already" in said
    assert (new.tags(), new.files, new.containers, problems()) == ({"web:latest": 1}, WHOLE, {}, [])
    assert set(new.volumes["data"]["Labels"]) == {"project", "gpugate.import"}

    new.seen.clear()
    assert "0 copied, 2 there already" in gpugate("--image web --volume data")
    assert writes(new) == []


def test_all_takes_every_name_and_what_has_none(engines, gpugate):
    old, new = engines
    nameless = old.add_image(2)
    assert "with no name, as 000000000000" in gpugate("--all")
    assert (new.tags(), nameless["Id"] in new.images, new.files) == (old.tags(), True, WHOLE)
    assert "0 copied" in gpugate("--all")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("web", ["web:latest"]),
        ("docker.io/library/web:1", ["web:1"]),
        ("docker.io/a/b", ["a/b:latest"]),
        ("0af3", None),
    ],
)
def test_a_name_means_itself_and_an_id_means_all_names(typed, meant):
    tags = ["web:latest", "web:1", "a/b:latest"]
    assert importer.tags_meant(typed, [*tags, "web@sha256:0af3"]) == (meant or tags)


def test_nothing_is_overwritten_and_the_rest_goes_on(engines, gpugate):
    _old, new = engines
    new.add_image(7, "web:latest")
    new.add_volume("data")
    said = gpugate("--all", code=1)
    assert "Not copied: image web:latest; volume data." in said
    assert (new.tags(), new.files, list(new.volumes)) == ({"web:latest": 7, "registry:5000/web:1": 1}, {}, ["data"])


def test_names_that_a_member_takes_during_the_import_stay_theirs(engines, gpugate):
    _old, new = engines

    def take_names(line):
        if line.startswith("POST /images/load"):
            new.add_image(7, "web:latest")
            new.add_volume("data")

    new.meddlers.append(take_names)
    gpugate("--image web --volume data", code=1)
    assert (new.tags(), new.files, list(new.volumes), problems()) == ({"web:latest": 7}, {}, ["data"], [])


@pytest.mark.parametrize(
    "wrong", ["--image nosuch", "--volume nosuch", "--volume ../info", "--image a/../b", "--image ?"]
)
def test_a_wrong_name_stops_everything(engines, gpugate, wrong):
    assert "so nothing was copied" in gpugate(f"--image web --volume data {wrong}", code=1)
    assert writes(engines[1]) == []


@pytest.mark.parametrize(
    ("name", "facts", "words"),
    [
        ("share", {"Options": {"type": "nfs", "device": ":/export"}}, "`read_only_paths`"),
        ("cloud", {"Driver": "rclone"}, "with a plugin"),
        ("gpugate-bind-1", {}, "are the gate's"),
        ("lost", {"Mountpoint": "/no/such/folder"}, "No such file"),
    ],
)
def test_a_volume_that_cannot_be_copied_is_named(engines, gpugate, name, facts, words):
    old, new = engines
    old.add_volume(name, **facts)
    assert words in gpugate("--all", code=1)
    assert list(new.volumes) == ["data"]


def test_a_volume_is_copied_only_while_nothing_can_write_in_it(engines, gpugate):
    old, new = engines
    old.add_container("reader", "data", is_running=True, writes=False)
    old.add_container("web", "data", is_running=True)
    assert "stop web` first" in gpugate("--volume data", code=1)

    state = old.containers["web"]["State"]
    state["Running"] = False
    new.meddlers.append(lambda line: state.update(StartedAt="again") if line.startswith("PUT") else None)
    assert "ran during the copy" in gpugate("--volume data", code=1)
    assert (new.volumes, new.containers, new.images, problems()) == ({}, {}, {}, [])

    gpugate("--volume data")
    assert new.files == WHOLE


def test_an_import_that_loses_the_engine_at_any_request_is_finished_by_the_next(engines, gpugate):
    _old, new = engines
    gpugate("--image web --volume data")
    for last in range(len(new.seen)):
        for things in (new.images, new.volumes, new.files):
            things.clear()
        count = itertools.count()
        new.meddlers[:] = [lambda _line, count=count, last=last: next(count) >= last and failure(500, "gone")]
        gpugate("--image web --volume data", code=1)
        assert not new.volumes or "only partly imported" in problems()[0]

        new.meddlers.clear()
        gpugate("--image web --volume data")
        assert (new.tags(), new.files, new.containers, problems()) == ({"web:latest": 1}, WHOLE, {}, [])


def test_a_members_volume_in_place_of_a_partial_copy_is_kept(engines, gpugate):
    _old, new = engines
    new.meddlers.append(lambda line: line.startswith(("PUT", "DELETE")) and failure(500, "no space left on device"))
    assert "Docker says: no space left on device" in gpugate("--volume data", code=1)
    new.meddlers.clear()
    new.volumes["data"] = theirs = {"Name": "data", "Labels": {"gpugate.owner": "alice"}}

    assert "a volume of its own" in gpugate("--volume data", code=1)
    assert (new.volumes, problems()) == ({"data": theirs}, [])


def test_ctrl_c_leaves_nothing_behind(engines, gpugate, monkeypatch):
    def interrupt(_archive):
        yield b"start"
        raise KeyboardInterrupt

    monkeypatch.setattr(importer.VolumeArchive, "chunks", interrupt)
    with pytest.raises(SystemExit, match="130"):
        gpugate("--volume data")
    assert (engines[1].volumes, engines[1].images, problems()) == ({}, {}, [])


def test_a_load_that_fails_with_the_status_200_is_a_failure(engines, gpugate):
    refusal = b'HTTP/1.1 200 OK\r\n\r\n{"errorDetail": {"message": "disk quota exceeded"}}\r\n'
    engines[1].meddlers.append(lambda line: "/load" in line and refusal)
    assert "disk quota exceeded" in gpugate("--image web", code=1)


@pytest.mark.parametrize(
    ("short", "words"), [(paths.MARKER, "are kept for running jobs"), ("team", "of its limits.disk left")]
)
def test_room_is_checked_before_anything_is_written(engines, gpugate, monkeypatch, short, words):
    config = replace(read_host_config(), repos={"team": RepoConfig(0, disk_bytes=2**30)})
    paths.HOST_CONFIG.write_text(config.to_text())
    monkeypatch.setattr(importer, "room_at", lambda path, *_: Room(2**30, 5000 if path.name == short else 2**30, 100))
    assert words in gpugate("--all", code=1)
    assert writes(engines[1]) == []
    gpugate("--image web")


def test_a_copy_stops_when_others_fill_the_disk(engines, gpugate, monkeypatch):
    _old, new = engines
    monkeypatch.setattr(importer, "room_at", lambda *_: Room(2**30, 99 if new.containers else 2**30, 100))
    assert "are kept for running jobs" in gpugate("--volume data", code=1)
    assert new.volumes == {}


def test_a_layer_that_images_share_needs_its_room_once():
    images = [{"base": 100, "a": 1}, {"base": 100, "b": 5}]
    assert [importer.room_for_images(images, keeps_archives) for keeps_archives in (False, True)] == [211, 212]


def test_it_needs_root_a_running_docker_and_the_host_to_itself(engines, gpugate, monkeypatch):
    with locked(paths.RUN_DIR / "import.lock"):
        assert "Another `gpugate import`" in gpugate("--all", code=1)
    monkeypatch.setattr(systemd, "running_units", lambda *_: {"docker.socket"})
    assert "systemctl start docker" in gpugate("--all", code=1)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "Only root" in gpugate("--all", code=1)
    assert engines[0].seen == []


@pytest.mark.parametrize("arguments", ["", "--all --image web", "--all --repo="])
def test_it_must_be_told_what_to_copy_and_where(engines, gpugate, arguments):
    with pytest.raises(SystemExit, match="2"):
        gpugate(arguments)

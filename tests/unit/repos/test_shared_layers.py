"""Which files are offered to the kernel for sharing, and when. tests/vm shows the kernel's part."""

import errno
import gzip
import os
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.beneath import open_folder
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.commands import Output
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig, RepoConfig
from ansible_collections.gpugate.host.plugins.module_utils._repos import shared_layers
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.layers import stored_layers
from ansible_collections.gpugate.host.plugins.module_utils._system.mounts import Mount

BASE, OTHER = "b" * 64, "c" * 64
FILES = {"bin/sh": b"program", "empty": b""}
SNAPSHOTTER = "containerd/daemon/io.containerd.snapshotter.v1.overlayfs"
BLOBS = "containerd/daemon/io.containerd.content.v1.content/blobs/sha256"
# Docker 28's containerd wrote it, with busybox, a build of twenty steps on it, the build's cache and one container.
SNAPSHOTS = Path(__file__).with_name("snapshots.db.gz")


class Disk:
    def __init__(self, folder, monkeypatch):
        self.folder, self.offers, self.error = folder, [], None
        self.mounts = {"/": Mount("xfs", "8:1", "/")}
        for name, path in {"HOST_CONFIG": "host.json", "SHARED_LAYERS": "record.json", "RUN_DIR": "run"}.items():
            monkeypatch.setattr(paths, name, folder / path)
        monkeypatch.setattr(shared_layers, "read_mounts", lambda: self.mounts)
        monkeypatch.setattr(shared_layers, "_share_range", self._share_range)
        self.config = HostConfig(data_root=str(folder), repos={name: RepoConfig(0) for name in "abc"})
        paths.HOST_CONFIG.write_text(self.config.to_text())

    def _share_range(self, source, target, _offset, length):
        if self.error:
            raise OSError(self.error, os.strerror(self.error))
        files = (Path(os.readlink(f"/proc/self/fd/{each}")).relative_to(self.folder) for each in (source, target))
        self.offers.append(tuple(f"{file.parts[0]}:{file.name}" for file in files))
        return length

    def write(self, repo, path, content):
        (file := self.config.engine_data(repo) / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

    def pull(self, repo, chain_id=BASE, files=FILES):
        name = os.urandom(8).hex()
        for path, content in files.items():
            self.write(repo, f"overlay2/{name}/diff/{path}", content)
        self.write(repo, f"image/overlay2/layerdb/sha256/{chain_id}/cache-id", name.encode())
        return self.config.engine_data(repo) / "overlay2" / name / "diff"

    def share(self):
        self.offers = []
        shared_layers.share_layers()
        return self.offers


@pytest.fixture
def disk(tmp_path, monkeypatch):
    return Disk(tmp_path.resolve(), monkeypatch)


def test_each_copy_is_offered_once_and_later_ones_join_those_that_share(disk, capsys):
    first = disk.pull("b")
    assert disk.share() == []
    disk.pull("c")
    assert disk.share() == [("b:sh", "c:sh")]
    assert "store 1 layer of 7 B" in capsys.readouterr().out
    assert disk.share() == []
    shutil.rmtree(first)
    disk.pull("a")
    assert disk.share() == [("c:sh", "a:sh")]
    paths.SHARED_LAYERS.write_text("{")
    assert len(disk.share()) == 1


def test_only_equal_files_of_the_same_layer_or_blob_are_offered(disk):
    for repo in "ab":
        layer = disk.pull(repo, files={"same": b"1", "differs": repo.encode(), f"only-{repo}": b"1", "holes": b""})
        os.link(layer / "same", layer / "twin")
        os.truncate(layer / "holes", 2**40)
        for path in ("volumes/data/_data/same", "overlay2/container/diff/same", f"{BLOBS}/{OTHER}"):
            disk.write(repo, path, b"1")
    disk.pull("c", OTHER, {"same": b"1"})
    assert sorted(source[2:] for source, _target in disk.share()) == [OTHER, "same"]


@pytest.mark.parametrize("liar", "ab")
@pytest.mark.parametrize("place", ["bin/sh", "bin", ".", "..", "../.."])
@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_no_link_is_followed_and_no_pipe_is_opened(disk, liar, place, kind):
    layers = {repo: disk.pull(repo) for repo in "ab"}
    path = Path(os.path.normpath(layers[liar] / place))
    path.rename(disk.folder / "elsewhere")
    path.symlink_to(disk.folder / "elsewhere") if kind == "link" else os.mkfifo(path)
    assert disk.share() == []


def test_an_index_cannot_name_a_place_outside_the_layers(disk):
    disk.pull("a")
    disk.write("b", "volumes/diff/bin/sh", b"program")
    disk.pull("b")
    disk.write("b", f"image/overlay2/layerdb/sha256/{BASE}/cache-id", b"../volumes")
    assert disk.share() == []


def test_repos_share_only_on_one_filesystem_that_can_and_only_if_allowed(disk):
    assert shared_layers.neighbours(disk.config) == [["a", "b", "c"]]
    assert shared_layers.neighbours(replace(disk.config, share_layers=False)) == []
    disk.mounts[str(disk.config.folder("b"))] = Mount("btrfs", "0:40", "/")
    assert shared_layers.neighbours(disk.config) == [["a", "c"]]
    disk.mounts["/"] = Mount("ext4", "8:1", "/")
    assert shared_layers.neighbours(disk.config) == []


@pytest.mark.parametrize(("error", "is_tried_again"), [(errno.ENOSPC, True), (errno.EOPNOTSUPP, False)])
def test_a_failure_is_tried_again_unless_it_will_always_be_so(disk, error, is_tried_again):
    disk.pull("a")
    disk.pull("b")
    disk.error = error
    if is_tried_again:
        with pytest.raises(GpugateError, match=r"1 layer could not be shared.*No space"):
            disk.share()
    else:
        disk.share()
    disk.error = None
    assert bool(disk.share()) == is_tried_again


def test_the_duty_starts_a_pass_only_when_a_store_has_changed_or_the_last_one_failed(disk, monkeypatch):
    outcomes, duty = [], shared_layers.LayerSharer()
    monkeypatch.setattr(shared_layers, "run", lambda *_argv, **_options: outcomes.pop())

    def turn(outcome):
        outcomes[:] = [outcome]
        again = duty.take_turn(changes := Changes(check_mode=False))
        return not outcomes, changes.actions + changes.warnings, again.seconds

    assert turn(Output(0, "", "")) == (True, [], 60)
    assert turn(Output(0, "", "")) == (False, [], 60)
    disk.pull("a")
    assert turn(Output(1, "", "gpugate: No room.\n")) == (True, ["No room."], 3600)
    assert turn(Output(0, "stored\n", "")) == (True, ["stored"], 60)
    disk.mounts.clear()
    assert turn(Output(0, "", "")) == (False, [], 3600)


def snapshots_in(disk, database):
    disk.write("a", f"{SNAPSHOTTER}/metadata.db", database)
    with open_folder(disk.config.engine_data("a")) as data:
        return stored_layers(data)


def test_containerds_layers_are_known_from_its_builds_and_containers(disk):
    numbers = {
        key: int(path.split("/")[-2]) for key, path in snapshots_in(disk, gzip.decompress(SNAPSHOTS.read_bytes()))
    }
    assert sorted(numbers.values()) == [1, *range(53, 73)]
    assert numbers["layer c9adb2cdda8714b129c5e7489e6a8831613667f80f95be4e6c425160cd34e1d9"] == 1


def test_a_damaged_index_of_containerds_ends_in_no_error_and_names_no_other_place(disk):
    database, chance = gzip.decompress(SNAPSHOTS.read_bytes()), random.Random(1)
    used = [place for place, byte in enumerate(database) if byte]
    for _trial in range(200):
        damaged = bytearray(database)
        for place in chance.sample(used, 300):
            damaged[place] = chance.randrange(20)
        found = snapshots_in(disk, damaged[: chance.choice([None, chance.randrange(len(damaged))])])
        assert {str(Path(layer.path).parents[1]) for layer in found} <= {f"{SNAPSHOTTER}/snapshots"}

"""New owners for a daemon's data and for what containers write in a home, on real files."""

import itertools
import json
import os
import shutil
import struct

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig, RepoConfig
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.folders import reserved_volume, with_terms
from ansible_collections.gpugate.host.plugins.module_utils._migrate.homes import new_owners
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage import homes, owners
from ansible_collections.gpugate.host.plugins.module_utils._system import acl, cgroups
from ansible_collections.gpugate.host.plugins.module_utils._system.ids import ids_of, spare_root

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")

IDS, ALICE = ids_of(2, [], False), 1001
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
JOB = "a" * 64


def owner(path):
    return path.lstat().st_uid, path.lstat().st_gid


def put(path, uid=0, gid=0, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.chown(path, uid, gid)
    path.chmod(mode)
    return path


def root_daemons_data(folder):
    layer = folder / "docker/overlay2/layer/diff"
    put(layer / "bin/su", mode=0o4755)
    os.setxattr(put(layer / "bin/ping"), "security.capability", NET_RAW)
    os.setxattr(layer / "bin", "trusted.overlay.opaque", b"y")
    os.link(layer / "bin/su", layer / "bin/sudo")
    (layer / "link").symlink_to(put(folder / "outside"))
    acl.write_acl(
        str(put(folder / "docker/volumes/db/_data/base", 999, 1234567890).parent), acl.open_to(44), acl.DEFAULT
    )
    return folder / "docker"


def seen(data):
    def facts(path):
        attributes = {name: os.getxattr(path, name) for name in ([] if path.is_symlink() else os.listxattr(path))}
        return owner(path), path.lstat().st_mode, attributes

    return {str(path.relative_to(data)): facts(path) for path in (data, *data.rglob("*"))}


def align(data, ids=IDS):
    changes = Changes(check_mode=False)
    owners.align_data(data, ids, changes)
    return changes.actions


def test_containers_see_the_same_owners_bits_and_deletions_afterwards(tmp_path):
    data, root = root_daemons_data(tmp_path), IDS.root
    layer = data / "overlay2/layer/diff"

    assert (len(align(data)), align(data)) == (1, [])

    assert {owner(path) for path in (data, layer, layer / "link", layer / "bin/su")} == {(root, root)}
    assert (owner(data / "volumes/db/_data/base"), owner(tmp_path / "outside")) == ((root + 999, 1234567890), (0, 0))
    assert ((layer / "bin/su").stat().st_mode & 0o7777, os.listxattr(layer / "bin/su")) == (0o4755, [])
    assert os.getxattr(layer / "bin/ping", "security.capability") == struct.pack(
        "<6I", 0x03000001, 1 << 13, 0, 0, 0, root
    )
    assert os.getxattr(layer / "bin", "user.overlay.opaque") == b"y"
    assert acl.read_acl(str(data / "volumes/db/_data"), acl.DEFAULT) == acl.open_to(root + 44)


def test_data_of_another_repo_number_ends_up_the_same(tmp_path):
    direct, moved = root_daemons_data(tmp_path / "a"), root_daemons_data(tmp_path / "b")
    align(moved, ids_of(7, [999], True))
    assert (len(align(direct)), len(align(moved))) == (1, 1)
    assert seen(moved) == seen(direct)


def test_a_run_that_is_killed_at_any_call_is_finished_by_the_next(tmp_path, monkeypatch):
    def dying(call):
        def die(*arguments):
            if next(calls) == last:
                raise SystemExit
            return call(*arguments)

        return die

    align(whole := root_daemons_data(tmp_path / "whole"))
    for last in itertools.count():
        data, calls = root_daemons_data(tmp_path / str(last)), itertools.count()
        with monkeypatch.context() as patch:
            for name in ("chown", "chmod", "setxattr", "removexattr"):
                patch.setattr(os, name, dying(getattr(os, name)))
            try:
                align(data)
                break
            except SystemExit:
                pass
        assert (len(align(data)), seen(data)) == (1, seen(whole)), last
    assert last > 20


def test_data_that_only_root_can_open_is_refused_untouched(tmp_path):
    data = root_daemons_data(tmp_path)
    os.setxattr(data / "overlay2/layer/diff/bin", "trusted.overlay.redirect", b"/sbin")
    before = seen(data)
    with pytest.raises(GpugateError, match=r"diff/bin was written with overlay's redirect_dir .*docker save"):
        align(data)
    assert seen(data) == before
    put(data / "image/zfs/layerdb/sha256/a")
    assert "storage driver zfs" in owners.data_obstacle(data)


def test_an_uninstalled_workspace_lends_no_rights(tmp_path):
    layer = root_daemons_data(tmp_path) / "overlay2/layer/diff"
    (layer / "bin").chmod(0o2775)
    owners.disarm(layer)
    assert [(layer / name).stat().st_mode & 0o7777 for name in ("bin", "bin/su")] == [0o2775, 0o755]
    assert os.listxattr(layer / "bin/ping") == []


@pytest.fixture
def keeper(tmp_path, monkeypatch):
    """A container of alice's binds `work` in her home, and runs."""
    config = HostConfig(data_root=str(tmp_path), repos={"a": RepoConfig(0, homes="rw")})
    monkeypatch.setattr(homes, "read_host_config", lambda: config)
    (tmp_path / "home/work").mkdir(parents=True)
    os.chown(tmp_path / "home", ALICE, 100)
    volume = reserved_volume(str(tmp_path / "home"), with_terms("0", True, ALICE))
    mount = {"Name": volume, "RW": True, "Spec": {"VolumeOptions": {"Subpath": "work"}}}
    stored = {"Created": "1", "HasBeenStartedBefore": True, "State": {"StartedAt": "2"}, "MountPoints": {"/w": mount}}
    put(config.engine_data("a") / f"containers/{JOB}/config.v2.json").write_text(json.dumps(stored))
    monkeypatch.setattr(cgroups, "containers", lambda _repo: {JOB: 1})
    keeper = homes.HomeKeeper("a")
    return lambda: keeper.take_turn(Changes(check_mode=False))


@pytest.mark.parametrize("is_removed", [False, True])
def test_roots_files_become_the_members_when_the_container_ends(tmp_path, monkeypatch, keeper, is_removed):
    assert keeper().seconds < 60
    spare, work = spare_root(ALICE), tmp_path / "home/work"
    written, service = put(work / "out/model", spare, spare), put(work / "db", spare + 999, spare + 999)
    (work / "elsewhere").symlink_to(put(tmp_path / "other/file", spare, spare).parent)
    keeper()
    assert owner(written) == (spare, spare)

    monkeypatch.setattr(cgroups, "containers", lambda _repo: {})
    if is_removed:
        shutil.rmtree(tmp_path / f"a/docker/containers/{JOB}")

    assert keeper().seconds > 60
    assert (owner(written), owner(service)) == ((ALICE, 100), (spare + 999, spare + 999))
    assert owner(tmp_path / "other/file") == (spare, spare)


def test_and_now_and_then_while_it_runs(tmp_path, monkeypatch, keeper):
    later = homes.time.monotonic() + keeper().seconds + 1
    written = put(tmp_path / "home/work/notebook", spare_root(ALICE), 100)
    monkeypatch.setattr(homes.time, "monotonic", lambda: later)
    keeper()
    assert owner(written) == (ALICE, 100)


@pytest.mark.parametrize(
    ("before", "is_bound", "after"),
    [
        ((0, 0), False, (ALICE, 100)),
        ((ALICE, 33), False, (ALICE, 33)),
        ((999, 999), False, (999, 999)),
        ((999, 44), True, (spare_root(ALICE) + 999, 44)),
        ((1002, 1002), True, (1002, 1002)),
    ],
)
def test_what_a_root_daemons_containers_left_in_a_home(tmp_path, before, is_bound, after):
    file = put(tmp_path / "file", *before)
    assert new_owners(ALICE, 100, [44, 100], is_bound, file.stat()) == after
    os.link(file, tmp_path / "second name")
    assert new_owners(ALICE, 100, [44, 100], is_bound, file.stat()) == before

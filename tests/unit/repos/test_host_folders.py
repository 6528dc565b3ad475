"""Which folders containers may be given, and whose files a workspace's are."""

import os
import stat

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig, RepoConfig
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage import host_folders
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage.host_folders import (
    describe_unsealed,
    loose_parent,
    unsealed_ways,
)
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage.trees import share_workspace
from ansible_collections.gpugate.host.plugins.module_utils._system.mounts import Mount

SEALED, OPEN = ("rw", "nosuid", "nodev"), ("rw", "nodev")
ROOT = {"/": Mount("ext4", "8:1", "/", OPEN)}
HOME = {**ROOT, "/home": Mount("ext4", "8:1", "/home", SEALED)}


@pytest.mark.parametrize(
    ("mounts", "ways"),
    [
        (ROOT, ["/home/alice"]),
        (HOME, []),
        ({**ROOT, "/home": Mount("nfs4", "0:9", "/", SEALED), "/data": Mount("nfs4", "0:9", "/", OPEN)}, []),
        ({**HOME, "/home/alice/disk": Mount("xfs", "8:2", "/", OPEN)}, ["/home/alice/disk"]),
        ({**HOME, "/home/alice/image": Mount("squashfs", "7:0", "/", ("ro",))}, []),
        ({**HOME, "/export": Mount("ext4", "8:1", "/home", OPEN)}, ["/export/alice"]),
        ({**HOME, "/www": Mount("ext4", "8:1", "/home/alice/site", OPEN)}, ["/www"]),
        ({**HOME, "/www": Mount("ext4", "8:1", "/home/alice2", OPEN)}, []),
        ({**HOME, "/var/lib/docker/volumes/v/_data": Mount("ext4", "8:1", "/home", OPEN)}, []),
    ],
)
def test_every_path_that_leads_to_a_folders_files_must_be_sealed(mounts, ways):
    assert unsealed_ways("/home/alice", mounts) == ways


def test_the_cure_suits_the_mount():
    assert "`/home /home none rbind,nosuid,nodev 0 0`" in describe_unsealed("/home/alice", ROOT)
    assert "`mount -o remount,bind,nosuid,nodev /home`" in describe_unsealed("/home/alice", HOME)
    assert "`/var/lib/ci /var/lib/ci none" in describe_unsealed("/var/lib/ci", ROOT)


def test_a_folder_that_others_could_swap_is_loose(tmp_path):
    (tmp_path / "data").mkdir()
    tmp_path.chmod(0o777)
    assert (loose_parent(str(tmp_path / "data")), loose_parent("/usr/lib")) == (str(tmp_path), None)


@pytest.mark.parametrize(
    ("paths", "homes", "obstacle"),
    [
        ([], {"me": "me"}, ""),
        ([], {"me": "missing"}, "does not exist"),
        ([], {"other": "me"}, "does not belong to uid"),
        ([], {"me": "me", "other": "me/inner"}, "holds that of uid"),
        (["me/inner"], {"me": "me"}, "overlaps the member's home"),
        (["link"], {"me": "me"}, "overlaps the member's home"),
    ],
)
def test_no_lent_folder_holds_another_members_home(tmp_path, monkeypatch, paths, homes, obstacle):
    # The test's own folder is in /tmp, which is refused.
    monkeypatch.setattr(host_folders, "loose_parent", lambda _path: None)
    monkeypatch.setattr(host_folders, "check_writable", lambda *_arguments: None)
    (tmp_path / "me/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path)
    uids = {"me": os.getuid(), "other": os.getuid() + 1}
    config = HostConfig(repos={"a": RepoConfig(0, writable_paths=tuple(str(tmp_path / p) for p in paths), homes="rw")})
    by_uid = {uids[user]: str(tmp_path / home) for user, home in homes.items()}
    first = host_folders.host_folders("a", config, {"a": by_uid}, {"/": Mount("ext4", "8:1", "/", SEALED)})[0]
    assert obstacle in first.obstacle
    assert bool(obstacle) == bool(first.obstacle)


def test_an_old_workspace_is_opened_to_the_team_except_where_somebody_chose_a_mode(tmp_path):
    before = {"out/": 0o755, "out/a": 0o644, "key": 0o600, "object": 0o444, "db/": 0o750, "db/table": 0o644}
    workspace = tmp_path / "workspace"
    workspace.mkdir()
    for name, mode in {"./": 0o2775, **before}.items():
        (workspace / name).mkdir(exist_ok=True) if name.endswith("/") else (workspace / name).touch()
        (workspace / name).chmod(mode)
    (tmp_path / "outside").touch(0o644)
    (workspace / "link").symlink_to(tmp_path / "outside")

    first, second = Changes(check_mode=False), Changes(check_mode=False)
    share_workspace(workspace, first)
    share_workspace(workspace, second)
    if first.warnings:
        pytest.skip(first.warnings[0])
    (workspace / "out/new").touch()
    after = {name: stat.S_IMODE((workspace / name).stat().st_mode) for name in (*before, "link", "out/new")}
    assert after == {**before, "out/": 0o775, "out/a": 0o664, "link": 0o644, "out/new": 0o664}
    assert (len(first.actions), second.actions) == (1, [])

"""A volume's files as a tar stream."""

import io
import os
import socket
import tarfile

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._repos.move_in.archive import VolumeArchive
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.machine import first_ids


def opened(archive):
    return tarfile.open(fileobj=io.BytesIO(b"".join(archive.chunks())))


def test_every_kind_of_file_is_kept_or_named_and_no_link_is_followed(tmp_path, monkeypatch):
    odd = os.fsdecode(b"line\nbreak \xff" + b"x" * 200)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "db").mkdir()
    (tmp_path / "db" / odd).write_bytes(content := os.urandom(2**21 + 1))
    os.link(f"db/{odd}", "twin")
    os.chmod("twin", 0o4750)
    os.utime("twin", (5, 7.25))
    os.symlink("db", "link")
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("server.sock")
    tmp_path.chmod(0o1730)

    with opened(archive := VolumeArchive(tmp_path)) as tar:
        members = {each.name.removeprefix("volume"): each for each in tar}
        assert tar.extractfile(file := members[f"/db/{odd}"]).read() == content

    assert {name: (each.type, each.linkname) for name, each in members.items()} == {
        "": (tarfile.DIRTYPE, ""),
        "/db": (tarfile.DIRTYPE, ""),
        f"/db/{odd}": (tarfile.REGTYPE, ""),
        "/link": (tarfile.SYMTYPE, "db"),
        "/pipe": (tarfile.FIFOTYPE, ""),
        "/twin": (tarfile.LNKTYPE, f"volume/db/{odd}"),
    }
    assert (file.mode, file.mtime, file.uid, members[""].mode) == (0o4750, 7.25, os.getuid(), 0o1730)
    assert archive.left_out == ["server.sock"]
    assert all(len(content) < size < 1.01 * len(content) for size in archive.measure())


def test_attributes_keep_their_bytes(tmp_path):
    (tmp_path / "file").touch()
    try:
        os.setxattr(tmp_path / "file", "user.sum", b"\0\xff\n")
    except OSError:
        pytest.skip("this filesystem keeps no attributes")
    assert b" SCHILY.xattr.user.sum=\0\xff\n\n" in b"".join(VolumeArchive(tmp_path).chunks())


@pytest.mark.parametrize("size", [1, 2**23])
def test_a_file_that_changes_while_it_is_read_fails_the_copy(tmp_path, size):
    (tmp_path / "log").write_bytes(bytes(2**22))
    chunks = VolumeArchive(tmp_path).chunks()
    next(chunks)
    os.truncate(tmp_path / "log", size)
    with pytest.raises(GpugateError, match=r"Cannot copy log in .*changed while it was read"):
        list(chunks)


def test_the_owners_of_a_remapped_docker_are_those_that_its_containers_see(tmp_path):
    if os.getuid() == 0:
        os.chown(tmp_path, 100_007, 200_008)
    status = tmp_path.stat()
    info = {"DockerRootDir": f"/var/lib/docker/{status.st_uid - 7}.{status.st_gid - 8}"}
    assert first_ids(info) == (0, 0)
    with opened(VolumeArchive(tmp_path, first_ids({**info, "SecurityOptions": ["name=userns"]}))) as tar:
        assert [(each.uid, each.gid) for each in tar] == [(7, 8)]

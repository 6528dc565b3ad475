import os
import stat

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._repos.storage import trees


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source/sub").mkdir(parents=True)
    (tmp_path / "source/sub/model").write_text("weights")
    (tmp_path / "private").mkdir()
    (tmp_path / "private/model").write_text("secret")
    return tmp_path / "source"


def test_files_links_holes_and_times_are_kept_and_hazards_are_not(source, tmp_path):
    os.link(source / "sub/model", source / "twin")
    (source / "door").symlink_to(tmp_path / "private")
    os.mkfifo(source / "pipe")
    with open(source / "sparse", "wb") as sparse:
        sparse.seek(2**24)
        sparse.write(b"middle")
        sparse.truncate(2**25)
    (source / "sparse").chmod(0o6755)
    os.utime(source / "sub", (1000, 1000))
    copy = tmp_path / "copy"

    trees.copy_tree(source, copy, {})

    assert sorted(os.listdir(copy)) == ["door", "sparse", "sub", "twin"]
    assert (copy / "twin").read_text() == "weights"
    assert (copy / "twin").samefile(copy / "sub/model")
    assert not (copy / "twin").samefile(source / "twin")
    assert os.readlink(copy / "door") == str(tmp_path / "private")
    assert (copy / "sparse").read_bytes() == (source / "sparse").read_bytes()
    assert (copy / "sparse").stat().st_blocks < 1000
    assert stat.S_IMODE((copy / "sparse").stat().st_mode) == 0o755
    assert (copy / "sub").stat().st_mtime == 1000


def test_a_folder_swapped_for_a_symlink_in_mid_copy_leads_nowhere(source, tmp_path, monkeypatch):
    copy_file = trees._copy_file

    def swap_then_copy(*arguments):
        (source / "sub").rename(source / "was-sub")
        (source / "sub").symlink_to(tmp_path / "private")
        copy_file(*arguments)

    monkeypatch.setattr(trees, "_copy_file", swap_then_copy)
    trees.copy_tree(source, tmp_path / "copy", {})
    assert (tmp_path / "copy/sub/model").read_text() == "weights"

"""A snapshot or a payload of another tree would let the integration tests pass on code that they never ran."""

import os

import pytest

from lab import caches


@pytest.fixture
def sources(tmp_path):
    (tmp_path / "roles/gate").mkdir(parents=True)
    (tmp_path / "roles/gate/main.yml").write_text("one")
    (tmp_path / "site.yml").write_text("two")
    return [tmp_path / "roles", tmp_path / "site.yml"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda root: (root / "roles/gate/main.yml").write_text("other"),
        lambda root: (root / "roles/gate/main.yml").rename(root / "roles/main.yml"),
        lambda root: (root / "roles/gate/new.yml").touch(),
        lambda root: (root / "site.yml").write_text("other"),
    ],
    ids=["content", "name", "new file", "single file"],
)
def test_any_edit_gives_another_name(tmp_path, sources, edit):
    before = caches.digest("recipe", sources)
    edit(tmp_path)
    assert caches.digest("recipe", sources) != before


def test_the_recipe_counts_and_bytecode_does_not(tmp_path, sources):
    before = caches.digest("recipe", sources)
    (tmp_path / "roles/__pycache__").mkdir()
    (tmp_path / "roles/__pycache__/main.pyc").touch()
    assert caches.digest("recipe", sources) == before != caches.digest("other", sources)


def test_only_what_has_long_been_unused_is_removed(tmp_path):
    (tmp_path / "old-folder").mkdir()
    for name in ("old-folder/payload", "old.tar", "ours.tar", "anothers.tar"):
        (tmp_path / name).touch()
    for name in ("old-folder", "old.tar", "ours.tar"):
        os.utime(tmp_path / name, (0, 0))
    caches.keep(tmp_path / "ours.tar")
    assert {path.name for path in tmp_path.iterdir()} == {"ours.tar", "anothers.tar"}

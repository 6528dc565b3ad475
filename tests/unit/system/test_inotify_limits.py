"""Root's share of inotify. The limits are plain files here, so no test changes the kernel's."""

import errno
import os
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._system import inotify, inotify_limits
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.process import watches


class Kernel:
    def __init__(self, folder):
        self.files = folder / "max_user_instances", folder / "max_user_watches"
        self.used = (0, 0)

    @property
    def limits(self):
        return tuple(int(file.read_text()) for file in self.files)

    @limits.setter
    def limits(self, values):
        for file, value in zip(self.files, values):
            file.write_text(f"{value}\n")

    def shortage(self):
        errors = zip((errno.EMFILE, errno.ENOSPC), self.used, self.limits)
        return next((error for error, used, limit in errors if used >= limit), 0)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    kernel = Kernel(tmp_path)
    monkeypatch.setattr(paths, "RUN_DIR", tmp_path)
    for name, value in {"_LIMITS": tmp_path, "_NOTE": tmp_path / "note", "shortage": kernel.shortage}.items():
        monkeypatch.setattr(inotify_limits, name, value)
    return kernel


def do(step, check_mode=False):
    step(changes := Changes(check_mode))
    return changes


@pytest.mark.parametrize(
    ("before", "used", "after"),
    [
        ((128, 9000), (128, 0), (8192, 9000)),
        ((100_000, 9000), (128, 0), (100_000, 9000)),
        ((8192, 9000), (8192, 20_000), (16384, 36_000)),
    ],
)
def test_limits_only_rise_and_uninstalling_puts_them_back(kernel, before, used, after):
    kernel.limits, kernel.used = before, used
    for _start in range(2):
        assert (do(inotify_limits.make_inotify_room).warnings, kernel.limits) == ([], after)
    assert bool(do(inotify_limits.restore_inotify_limits, check_mode=True).actions) is (before != after)
    assert kernel.limits == after
    do(inotify_limits.restore_inotify_limits)
    assert (kernel.limits, do(inotify_limits.restore_inotify_limits).actions) == (before, [])


@pytest.mark.parametrize("operators", [500, 20_000])
def test_the_operators_later_choice_is_the_one_that_remains(kernel, operators):
    kernel.limits = (128, 9000)
    do(inotify_limits.make_inotify_room)
    kernel.limits = (operators, 9000)
    do(inotify_limits.make_inotify_room)
    do(inotify_limits.restore_inotify_limits)
    assert kernel.limits == (operators, 9000)


@pytest.mark.parametrize("used", [100, 128])
def test_read_only_limits_matter_only_once_they_are_reached(kernel, monkeypatch, used):
    def refuse(*_arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    kernel.limits, kernel.used = (128, 9000), (used, 0)
    monkeypatch.setattr(Path, "write_text", refuse)
    warnings = do(inotify_limits.make_inotify_room).warnings
    assert ["max_user_instances" in each for each in warnings] == [True] * (used == 128)
    assert do(inotify_limits.restore_inotify_limits).actions == []


def test_the_probe_keeps_nothing_and_a_watch_shows_from_outside(tmp_path):
    descriptors = os.listdir("/proc/self/fd")
    assert (inotify.shortage(), os.listdir("/proc/self/fd")) == (0, descriptors)
    assert not watches(os.getpid(), tmp_path)
    watcher = inotify.Inotify()
    watcher.watch(str(tmp_path), None)
    assert watches(os.getpid(), tmp_path)
    os.close(watcher.descriptor)

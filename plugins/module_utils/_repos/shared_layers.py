"""Storing once the image layers that several repos have, on XFS and Btrfs.

Each repo keeps its own files, and only their blocks are shared. The kernel does that with both files locked, and only
where their bytes are equal. So no mistake here, and no lie of a daemon's, can change what anybody reads.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
import struct
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._base import paths
from .._base.beneath import open_file, open_folder, status_of, unless_absent, walk
from .._base.changes import Changes
from .._base.codec import Codec, DamagedError
from .._base.commands import run
from .._base.duty import Again
from .._base.errors import GpugateError
from .._base.files import locked
from .._base.text import counted, excerpt, human_size
from .._declare.stored import HostConfig, read_host_config
from .._system.engine.layers import store_stamp, stored_layers
from .._system.mounts import mount_of, read_mounts

_FILESYSTEMS = ("xfs", "btrfs")
_LOOK_SECONDS, _REST_SECONDS, _SAVE_SECONDS = 60.0, 3600.0, 30.0
_IN_THE_BACKGROUND = ("ionice", "--class=idle", "--ignore", "nice", "--adjustment=19")

_FIDEDUPERANGE = 0xC0189436
# The source's offset and length and the number of targets; then the target, its offset, the bytes shared and a status.
_REQUEST = struct.Struct("=QQH6xqQQi4x")
_DIFFERS = 1
# A job's read of either file waits while so much is compared.
_STEP = 4 * 2**20
# These two files can never share: an XFS without reflink, two mounts before Linux 5.18, unlike flags, or immutable.
_NEVER = (errno.EOPNOTSUPP, errno.ENOTTY, errno.EXDEV, errno.EINVAL, errno.EPERM)


class Copy(NamedTuple):
    repo: str
    path: str
    # A layer that was removed and pulled again may have the same path, and does not have the same time.
    changed_ns: int


@dataclass(frozen=True)
class _Record:
    # Each has been compared with the other copies here of the same layer.
    settled: frozenset[Copy]


# Only root may learn which repos have a layer in common.
_RECORD = Codec(_Record, 1, "", 0o600, compact=True)


class LayerSharer:
    """The duty. The work has a process of its own, which yields the CPU and the disk, and never holds up the warden."""

    def __init__(self) -> None:
        self._seen: object = None

    def take_turn(self, changes: Changes) -> Again:
        config = read_host_config()
        stamps = {repo: _stamp(config, repo) for repos in neighbours(config) for repo in repos}
        if stamps and stamps != self._seen:
            agent = (sys.executable, "-I", str(paths.AGENT_PROGRAM))
            outcome = run(*_IN_THE_BACKGROUND, *agent, "share-layers", timeout=None, check=False)
            changes.actions += outcome.stdout.splitlines()
            if outcome.code:
                changes.warnings.append(
                    outcome.stderr.strip().removeprefix("gpugate: ") or "Sharing layers was cut off."
                )
                return Again(_REST_SECONDS, files=[paths.HOST_CONFIG])
            self._seen = stamps
        return Again(_LOOK_SECONDS if stamps else _REST_SECONDS, files=[paths.HOST_CONFIG])


def neighbours(config: HostConfig) -> list[list[str]]:
    """Return each group of repos whose data is on one filesystem that can share blocks."""
    mounts, groups = read_mounts(), defaultdict(list)
    for repo in sorted(config.repos) if config.share_layers else ():
        mount = mount_of(os.path.realpath(config.engine_data(repo)), mounts)
        if mount and mount.filesystem in _FILESYSTEMS:
            groups[mount.device].append(repo)
    return [repos for repos in groups.values() if len(repos) > 1]


def _stamp(config: HostConfig, repo: str) -> object:
    with unless_absent(), open_folder(config.engine_data(repo)) as data:
        return store_stamp(data)
    return None


def pairs_to_compare(copies: Sequence[Copy], settled: Collection[Copy]) -> list[tuple[Copy, Copy]]:
    """Pair each new copy of one layer with the one whose blocks it gets.

    That is one that shares already, so that all end up with the same blocks. Else it is the oldest, which is the
    likeliest to be in use: the other loses what the kernel has cached of it.
    """
    keeper = min(copies, key=lambda copy: (copy not in settled, copy.changed_ns))
    return [(keeper, copy) for copy in copies if copy not in settled and copy.repo != keeper.repo]


def share_layers() -> None:
    """Take one pass over all repos. It can be ended at any moment, and the next goes on."""
    with locked(paths.RUN_DIR / "shared-layers.lock"):
        config, failures = read_host_config(), []
        groups = [copies for repos in neighbours(config) for copies in _copies_by_layer(config, repos).values()]
        recorded = _read_record()
        settled = {copy for copies in groups for copy in copies} & recorded
        count, size, saved_at = 0, 0, time.monotonic()
        for keeper, copy in [pair for copies in groups for pair in pairs_to_compare(copies, settled)]:
            try:
                with unless_absent():
                    shared = _share_copy(config, keeper, copy)
                    settled |= {keeper, copy}
                    count, size = count + bool(shared), size + shared
            except OSError as error:
                failures.append(f"{config.engine_data(copy.repo) / copy.path}: {error.strerror}")
            if time.monotonic() > saved_at + _SAVE_SECONDS:
                _RECORD.write(paths.SHARED_LAYERS, _Record(frozenset(settled)))
                saved_at = time.monotonic()
        if settled != recorded:
            _RECORD.write(paths.SHARED_LAYERS, _Record(frozenset(settled)))
    if count:
        print(f"store {counted(count, 'layer')} of {human_size(size)} in the blocks of another repo's copy")
    if failures:
        raise GpugateError(
            f"{counted(len(failures), 'layer')} could not be shared, such as {excerpt(failures[0], 300)}. No file is "
            "harmed, and the warden tries again in an hour. If the disk is full or failing, see to that."
        )


def _read_record() -> frozenset[Copy]:
    """Without it, the work is merely done again."""
    with contextlib.suppress(DamagedError):
        return (_RECORD.read(paths.SHARED_LAYERS) or _Record(frozenset())).settled
    return frozenset()


def _copies_by_layer(config: HostConfig, repos: Iterable[str]) -> Mapping[str, list[Copy]]:
    copies = defaultdict(list)
    for repo in repos:
        with unless_absent(), open_folder(config.engine_data(repo)) as data:
            for key, path in stored_layers(data):
                with unless_absent():
                    copies[key].append(Copy(repo, path, status_of(data, path).st_ctime_ns))
    return copies


def _share_copy(config: HostConfig, keeper: Copy, copy: Copy) -> int:
    """Return the bytes that the two have in common now."""
    with open_folder(config.engine_data(keeper.repo)) as kept, open_folder(config.engine_data(copy.repo)) as data:
        if not stat.S_ISDIR(status_of(data, copy.path).st_mode):
            with open_file(kept, keeper.path) as source, open_file(data, copy.path) as target:
                return share_file(source, target)
        with open_folder(kept, keeper.path) as kept_layer, open_folder(data, copy.path) as layer:
            return sum(_share_files(kept_layer, layer))


def _share_files(kept_layer: int, layer: int) -> Iterator[int]:
    linked = set()
    for entry in walk(layer):
        if stat.S_ISREG(entry.status.st_mode) and entry.status.st_size and entry.status.st_ino not in linked:
            if entry.status.st_nlink > 1:
                linked.add(entry.status.st_ino)
            with (
                unless_absent(),
                open_file(kept_layer, entry.path) as source,
                open_file(entry.folder, entry.name) as target,
            ):
                yield share_file(source, target)


def share_file(source: int, target: int) -> int:
    """Return how many bytes are shared. Both are open only to read, so a program can be run meanwhile."""
    size, done = (status := os.fstat(target)).st_size, 0
    # A file of holes can have any size, and has nothing to gain.
    if os.fstat(source).st_size != size or status.st_blocks * 512 < size // 2:
        return 0
    while done < size:
        length = min(_STEP, size - done)
        # Read first: under the kernel's locks, a job would wait for a disk that serves this process last.
        if os.pread(source, length, done) != os.pread(target, length, done):
            break
        try:
            shared = _share_range(source, target, done, length)
        except OSError as error:
            if error.errno not in _NEVER:
                raise
            break
        if not shared:
            break
        done += shared
    return done


def _share_range(source: int, target: int, offset: int, length: int) -> int:
    request = bytearray(_REQUEST.pack(offset, length, 1, target, offset, 0, 0))
    fcntl.ioctl(source, _FIDEDUPERANGE, request)
    *_asked, shared, status = _REQUEST.unpack(request)
    if status < 0:
        raise OSError(-status, os.strerror(-status))
    return 0 if status == _DIFFERS else int(shared)

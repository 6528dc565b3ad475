"""`limits.disk`: one project quota on a repo's folder, and so on its workspace, images, volumes and logs together.

The filesystem is the only record. The folder gets its project first and the limit last, so a folder with a project and
no limit is one whose files a run has yet to count.
"""

from __future__ import annotations

import platform
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from ..._common.changes import Changes
from ..._common.errors import GpugateError
from ..._common.text import size_text
from ..._system.mounts import Mounts, mount_of, mounts_below, read_mounts
from . import quota_calls, quota_tree
from .quota_filter import IOCTL_NUMBERS

# Far from an operator's own, and far apart, since a dockerd takes the numbers that follow its folder's.
_PROJECTS = range(0x67000000, 0x77000000, 0x10000)
# A file with content takes at least this much, so only a flood of empty ones meets the limit on files.
_KIB_PER_FILE = 4
_OLDEST_KERNEL = (5, 14)
_CURES = {
    "xfs": "Add prjquota to its options in /etc/fstab, then unmount and mount it; a remount is not enough. For the "
    "root filesystem, boot with rootflags=prjquota.",
    "ext4": "Unmount it, run `tune2fs -O project -Q prjquota DEVICE`, add prjquota to its options in /etc/fstab, and "
    "mount it again.",
}


def quota_problems(home: Path) -> Iterator[str]:
    """Say why this folder, which may not exist yet, cannot have a quota."""
    nearest, mounts = next(folder for folder in (home, *home.parents) if folder.is_dir()), read_mounts()
    if platform.machine() not in IOCTL_NUMBERS:
        yield f"gpugate cannot keep containers inside a quota on {platform.machine()}. Remove this limit."
    elif tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < _OLDEST_KERNEL:
        yield f"it needs Linux 5.14 or newer, and this host has {platform.release()}. Upgrade, or remove this limit."
    elif not quota_calls.is_enforced(nearest):
        yield why_unenforced(nearest, mounts)
    elif (project := quota_calls.project_of(nearest)) and project not in _PROJECTS:
        yield (
            f"{nearest} is in project {project}, which gpugate did not set up, and a file has only one project. "
            f"Keep that quota and remove this limit, or clear it with `chattr -R -P -p 0 {nearest}`."
        )
    for point in mounts_below(str(home), mounts):
        if point in (f"{home}/workspace", f"{home}/docker"):
            yield f"{point} is a mount, which a quota on {home} would not cover. Mount {home} instead."


def why_unenforced(folder: Path, mounts: Mounts) -> str:
    mount = mount_of(str(folder), mounts)
    filesystem = mount.filesystem if mount else "unknown"
    cure = _CURES.get(filesystem, "Put gpugate_data_root on XFS or ext4, mounted with prjquota.")
    return f"{folder} is on a filesystem ({filesystem}) that does not enforce project quotas. {cure}"


def has_quota(home: Path) -> bool:
    return quota_calls.project_of(home) in _PROJECTS


def align_quota(repo: str, home: Path, limit_bytes: int | None, changes: Changes) -> None:
    if limit_bytes is None:
        if has_quota(home):
            lift_quota(home, changes)
            changes.do(f"take {home} out of its project", _explained, quota_tree.leave_project, home)
        return
    kib, before = limit_bytes // 1024, _quota_of(home)
    # XFS rounds a limit up to whole blocks.
    kib -= kib % 64
    if not before.limit_kib:
        changes.do(f"count the files in {home}", _explained, _count_files, home)
    if (before.limit_kib, before.limit_files) != (kib, kib // _KIB_PER_FILE):
        _set_limit(home, before.limit_kib, kib, changes)
    if (used := _quota_of(home).used_bytes) >= kib * 1024:
        changes.warnings.append(
            f"Repo {repo} holds {size_text(used)}, and its limits.disk is {size_text(limit_bytes)}. It cannot write or "
            "start a container until its members delete something, or you raise the limit."
        )


def lift_quota(home: Path, changes: Changes) -> None:
    if limit_kib := _quota_of(home).limit_kib:
        _set_limit(home, limit_kib, 0, changes)


def _quota_of(home: Path) -> quota_calls.Quota:
    project = quota_calls.project_of(home)
    return quota_calls.read_quota(home, project) if project in _PROJECTS else quota_calls.Quota()


def _set_limit(home: Path, before_kib: int, kib: int, changes: Changes) -> None:
    def act(home: Path) -> None:
        quota_calls.set_limits(home, quota_calls.project_of(home), kib, kib // _KIB_PER_FILE)

    before, after = (size_text(each * 1024) if each else "none" for each in (before_kib, kib))
    changes.do(f"change the disk quota of {home} from {before} to {after}", _explained, act, home)


def _count_files(home: Path) -> None:
    project = quota_calls.project_of(home)
    if project not in _PROJECTS:
        project = next(each for each in _PROJECTS if quota_calls.read_quota(home, each) == quota_calls.Quota())
    quota_tree.join_project(home, project)


def _explained(act: Callable[[Path], None], home: Path) -> None:
    try:
        act(home)
    except OSError as error:
        raise GpugateError(
            f"Cannot change the disk quota of {home}: {error}. If that file is immutable, run `chattr -i` on it. "
            "Then run again."
        ) from error
    except RecursionError:
        raise GpugateError(
            f"Cannot change the disk quota of {home}: its folders are nested too deep. `find {home} -mindepth 900` "
            "shows them. Remove them, and run again."
        ) from None

"""`limits.disk`: one project quota on a repo's folder.

The kernel refuses to rename a file into a folder that hands on another project. So each change takes two passes, and
folders hand their project on only while all the files have it.

The filesystem is the only record. The folder gets its project first and the limit last, so a folder with a project and
no limit is one whose files a run has yet to count.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

from ..._base.changes import Changes
from ..._base.errors import GpugateError
from ..._base.text import size_text
from ..._system.machine import kernels_without
from ..._system.mounts import Mounts, mount_of, mounts_below, read_mounts
from ..._system.project_quota import (
    Quota,
    is_enforced,
    opened,
    project_of,
    read_quota,
    set_limits,
    set_project,
)
from .trees import visit

# Far from an operator's own, and far apart, since a dockerd takes the numbers that follow its folder's.
_PROJECTS = range(0x67000000, 0x77000000, 0x10000)
# A file with content takes at least this much, so only a flood of empty ones meets the limit on files.
_KIB_PER_FILE = 4
_CURES = {
    "xfs": "Add prjquota to its options in /etc/fstab, then unmount and mount it; a remount is not enough. For the "
    "root filesystem, boot with rootflags=prjquota.",
    "ext4": "Unmount it, run `tune2fs -O project -Q prjquota DEVICE`, add prjquota to its options in /etc/fstab, and "
    "mount it again. For the root filesystem, first add quota_v2 to the initramfs.",
}
# An ext4 that has quotas does not mount without it.
_EXT4_MODULE = "quota_v2"


def quota_problems(folder: Path) -> Iterator[str]:
    """Say why this folder, which may not exist yet, cannot have a quota."""
    nearest, mounts = _nearest(folder), read_mounts()
    if not is_enforced(nearest):
        yield why_unenforced(nearest, mounts)
    elif (project := project_of(nearest)) and project not in _PROJECTS:
        yield (
            f"{nearest} is in project {project}, which gpugate did not set up, and a file has only one project. "
            f"Keep that quota and remove this limit, or clear it with `chattr -R -P -p 0 {nearest}`."
        )
    for point in mounts_below(str(folder), mounts):
        if point in (f"{folder}/workspace", f"{folder}/docker"):
            yield f"{point} is a mount, which a quota on {folder} would not cover. Mount {folder} instead."


def why_unenforced(folder: Path, mounts: Mounts) -> str:
    mount = mount_of(str(folder), mounts)
    filesystem = mount.filesystem if mount else "unknown"
    cure = _CURES.get(filesystem, "Put gpugate_data_root on XFS or ext4, mounted with prjquota.")
    if filesystem == "ext4" and (lack := _lack_of_module()):
        cure = f"Do not turn them on yet: it would no longer mount. {lack} Then run again for the next step."
    return f"{folder} is on a filesystem ({filesystem}) that does not enforce project quotas. {cure}"


def _lack_of_module() -> str | None:
    if kernels := kernels_without(_EXT4_MODULE):
        packages = " ".join(f"linux-modules-extra-{each}" for each in kernels)
        return (
            f"Linux {' and '.join(kernels)} lacks the module {_EXT4_MODULE}. On Ubuntu, install {packages}, and for "
            "later kernels linux-image-extra-virtual, or your cloud's, such as linux-modules-extra-aws. Elsewhere, use "
            "a kernel with CONFIG_QFMT_V2."
        )
    return None


def quota_dangers(folder: Path) -> Iterator[str]:
    """A kernel that was installed since may lack what the running one has."""
    mount = mount_of(str(folder), read_mounts())
    if mount and mount.filesystem == "ext4" and is_enforced(_nearest(folder)) and (lack := _lack_of_module()):
        yield f"the filesystem of {folder} has quotas, and may not mount at the next boot. {lack}"


def _nearest(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if each.is_dir())


def has_quota(folder: Path) -> bool:
    return project_of(folder) in _PROJECTS


def align_quota(repo: str, folder: Path, limit_bytes: int | None, changes: Changes) -> None:
    if limit_bytes is None:
        if has_quota(folder):
            lift_quota(folder, changes)
            changes.do(f"take {folder} out of its project", _explained, leave_project, folder)
        return
    kib, before = limit_bytes // 1024, _quota_of(folder)
    # XFS rounds a limit up to whole blocks.
    kib -= kib % 64
    if not before.limit_kib:
        changes.do(f"count the files in {folder}", _explained, _count_files, folder)
    if (before.limit_kib, before.limit_files) != (kib, kib // _KIB_PER_FILE):
        _set_limit(folder, before.limit_kib, kib, changes)
    if (used := _quota_of(folder).used_bytes) >= kib * 1024:
        changes.warnings.append(
            f"Repo {repo} holds {size_text(used)}, and its limits.disk is {size_text(limit_bytes)}. It cannot write or "
            "start a container until its members delete something, or you raise the limit."
        )


def lift_quota(folder: Path, changes: Changes) -> None:
    if limit_kib := _quota_of(folder).limit_kib:
        _set_limit(folder, limit_kib, 0, changes)


def _quota_of(folder: Path) -> Quota:
    project = project_of(folder)
    return read_quota(folder, project) if project in _PROJECTS else Quota()


def _set_limit(folder: Path, before_kib: int, kib: int, changes: Changes) -> None:
    def act(folder: Path) -> None:
        set_limits(folder, project_of(folder), kib, kib // _KIB_PER_FILE)

    before, after = (size_text(each * 1024) if each else "none" for each in (before_kib, kib))
    changes.do(f"change the disk quota of {folder} from {before} to {after}", _explained, act, folder)


def _count_files(folder: Path) -> None:
    project = project_of(folder)
    if project not in _PROJECTS:
        project = next(each for each in _PROJECTS if read_quota(folder, each) == Quota())
    join_project(folder, project)


def _explained(act: Callable[[Path], None], folder: Path) -> None:
    try:
        act(folder)
    except OSError as error:
        raise GpugateError(
            f"Cannot change the disk quota of {folder}: {error}. If that file is immutable, run `chattr -i` on it. "
            "Then run again."
        ) from error
    except RecursionError:
        raise GpugateError(
            f"Cannot change the disk quota of {folder}: its folders are nested too deep. `find {folder} -mindepth 900` "
            "shows them. Remove them, and run again."
        ) from None


def join_project(top: Path, project: int) -> None:
    visit(top, lambda descriptor, _is_folder: set_project(descriptor, project, inherit=False))
    visit(top, lambda descriptor, is_folder: set_project(descriptor, project, inherit=is_folder))


def leave_project(top: Path) -> None:
    """The top goes last, so that the next run finishes an interrupted one."""
    visit(top, lambda descriptor, _is_folder: set_project(descriptor, None, inherit=False))
    visit(top, lambda descriptor, _is_folder: set_project(descriptor, 0, inherit=False), with_top=False)
    with opened(top) as descriptor:
        set_project(descriptor, 0, inherit=False)

"""The shared memory of a repo's `--ipc host` containers.

It outlives the job that made it and stays charged to the repo. If it could fill the memory limit, no container could
start to delete it. So /dev/shm gets half of the limit, as it gets half of a machine, and System V segments a quarter.
"""

from __future__ import annotations

import os

from ..._common.changes import Changes
from ..._common.commands import run
from ..._common.text import size_text
from ..._system import cgroups
from ..._system.docker.stored_containers import read_container
from ..._system.host_config import HostConfig
from ..storage.view import view_pid

# The kernel's default, which is no limit.
_ANY_NUMBER_OF_PAGES = 2**64 - 1 - 2**24
_SET_SEGMENT_PAGES = 'echo "$0" > /proc/sys/kernel/shmall'


def align_shared_memory(repo: str, memory_bytes: int | None, config: HostConfig, changes: Changes) -> None:
    if not (pid := view_pid(repo)):
        return
    page = os.sysconf("SC_PAGE_SIZE")
    machine = os.sysconf("SC_PHYS_PAGES")
    pages = min(machine, memory_bytes // page if memory_bytes else machine) // 2
    found = os.statvfs(f"/proc/{pid}/root/dev/shm")
    # The machine's own figure drifts, by a few pages or by a balloon.
    if found.f_blocks == pages or (pages == machine // 2 and abs(found.f_blocks - pages) < pages // 100):
        return
    if pages < found.f_blocks and (obstacle := _obstacle(repo, config, found.f_blocks - found.f_bfree > pages)):
        if memory_bytes:
            changes.warnings.append(
                f"The /dev/shm of repo {repo} stays larger than half of its memory limit, since {obstacle}. "
                "It shrinks at a later run of site.yml, or at the next boot."
            )
        return
    segment_pages = pages // 2 if memory_bytes else _ANY_NUMBER_OF_PAGES
    description = f"give repo {repo} a /dev/shm of {size_text(pages * page)}"
    with changes.warning_of(f"The shared memory of repo {repo} does not follow its memory limit."):
        changes.do(description, _resize, pid, pages * page, segment_pages)


def _obstacle(repo: str, config: HostConfig, holds_more: bool) -> str | None:
    """A program that has mapped a file dies when there is no room for a page of it."""
    running = (read_container(config.engine_data(repo), each) for each in cgroups.containers(repo))
    if users := [container.name for container in running if container.shares_ipc]:
        return f"containers are using it ({', '.join(users)})"
    return "its files take more than that" if holds_more else None


def _resize(pid: int, size: int, segment_pages: int) -> None:
    run("nsenter", f"--target={pid}", "--mount", "mount", "--options", f"remount,size={size}", "/dev/shm")
    run("nsenter", f"--target={pid}", "--ipc", "sh", "-c", _SET_SEGMENT_PAGES, str(segment_pages))

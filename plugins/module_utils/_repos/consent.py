"""The running containers that a run would stop, which it does only with the operator's consent."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._access.containers import FindCgroups
from .._base.errors import GpugateError
from .._base.text import excerpt
from .._declare.stored import HostConfig
from .._system import cgroups
from .._system.engine.files import StoredContainer, read_container
from .shutdown import LONGEST_SHUTDOWN_SECONDS

Running = Sequence[tuple[str, StoredContainer]]


def running_in(repos: Iterable[str], config: HostConfig, find: FindCgroups = cgroups.container_cgroups) -> Running:
    found = [(r, read_container(config.engine_data(r), each)) for r in repos for each in find(r)]
    return sorted(found, key=lambda pair: (pair[0], pair[1].name))


def describe_job(repo: str, container: StoredContainer) -> str:
    owner = f" of {excerpt(container.owner)}" if container.owner else ""
    policy = ", has a restart policy" if container.has_restart_policy else ""
    return f"{excerpt(container.name)}{owner} in repo {repo} ({stop_timeout(container)} s to stop{policy})"


def stop_timeout(container: StoredContainer) -> int:
    return container.stop_seconds if container.stop_seconds >= 0 else LONGEST_SHUTDOWN_SECONDS


def require_idle(leaving: Iterable[str], config: HostConfig) -> None:
    """A slip in a repo's name looks like its removal."""
    if running := running_in(leaving, config):
        jobs = "".join(f"  {describe_job(*each)}\n" for each in running)
        raise GpugateError(
            f"gpugate_repos lacks {', '.join(dict(running))}, so this run would stop these containers:\n{jobs}"
            "No repo was changed. If a name is misspelt, correct it. Otherwise run again when they have ended, or with "
            "-e gpugate_allow_stop=true: each then gets its own stop signal and timeout."
        )

"""Whether a host can leave release 1.x now. This changes nothing."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import GpugateError
from .._base.text import excerpt
from .._declare.stored import HostConfig, read_host_config
from .._declare.variables import RunSettings
from .._repos.installed import installed_config, installed_repos
from .._repos.shutdown import LONGEST_SHUTDOWN_SECONDS
from .._system import cgroups, systemd, unit_names
from .._system.engine.files import StoredContainer, read_container
from .._system.reload_guard import guard_reload
from .formats import former_book, former_config, former_ledger
from .stamp import FIRST_SERIES, other_release, stamped_release

Running = Sequence[tuple[str, StoredContainer]]


def config_to_check(settings: RunSettings) -> HostConfig:
    """Return the repos as they are set up under any release. Refuse now what `migrate` would refuse later."""
    if other_release() != FIRST_SERIES:
        return installed_config(settings)
    return check_readiness(settings.allow_stop, settings.allow_reload)


def check_readiness(allow_stop: bool, allow_reload: bool) -> HostConfig:
    config = former_config() or read_host_config()
    former_book()
    former_ledger()
    if not allow_stop and (running := running_containers(config)):
        raise busy_error(running)
    # The run would otherwise refuse this once the repos are down.
    guard_reload(allow_reload)
    return config


def running_containers(config: HostConfig) -> Running:
    repos = sorted(installed_repos(config))
    found = [(r, read_container(config.engine_data(r), each)) for r in repos for each in cgroups.containers(r)]
    return sorted(found, key=lambda pair: (pair[0], pair[1].name))


def busy_error(running: Running) -> GpugateError:
    if stamped_release():
        meanwhile = "An interrupted run has closed the repos, and they stay closed until then."
    elif systemd.running_units(unit_names.TARGET):
        meanwhile = (
            "Until then the host's own release still serves, for a revocation too: run playbooks/grants.yml of that "
            "release, with -l for this host."
        )
    else:
        meanwhile = (
            "The host's own release is stopped, as after an interrupted run. It serves again, for a revocation too, "
            f"after `systemctl start {unit_names.TARGET}`."
        )
    jobs = "".join(f"  {describe_job(repo, container)}\n" for repo, container in running)
    return GpugateError(
        f"The step from release 1.x needs idle repos, and these containers run:\n{jobs}Nothing was changed. Run again "
        "when they have ended, or with -e gpugate_allow_stop=true: each then gets its own stop signal and timeout, "
        f"and those with a restart policy come back. {meanwhile}"
    )


def describe_job(repo: str, container: StoredContainer) -> str:
    owner = f" of {excerpt(container.owner)}" if container.owner else ""
    policy = ", has a restart policy" if container.has_restart_policy else ""
    return f"{excerpt(container.name)}{owner} in repo {repo} ({stop_timeout(container)} s to stop{policy})"


def stop_timeout(container: StoredContainer) -> int:
    return container.stop_seconds if container.stop_seconds >= 0 else LONGEST_SHUTDOWN_SECONDS

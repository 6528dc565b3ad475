"""Whether a host can leave release 1.x now. This changes nothing."""

from __future__ import annotations

from pathlib import Path

from .._base.errors import GpugateError
from .._declare.stored import HostConfig, read_host_config
from .._declare.variables import RunSettings
from .._repos.consent import Running, describe_job, running_in
from .._repos.installed import installed_config, installed_repos
from .._repos.storage.owners import data_obstacle
from .._system import cgroups, systemd, unit_names
from .._system.reload_guard import guard_reload
from .formats import former_book, former_config, former_ledger
from .stamp import FIRST_SERIES, other_release, stamped_release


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
    if obstacles := list(filter(None, (data_obstacle(config.engine_data(repo)) for repo in sorted(config.repos)))):
        raise GpugateError("\n".join([*obstacles, "Nothing was changed."]))
    # The run would otherwise refuse this once the repos are down.
    guard_reload(allow_reload)
    return config


def running_containers(config: HostConfig) -> Running:
    return running_in(installed_repos(config), config, former_cgroups)


def former_cgroups(repo: str) -> dict[str, Path]:
    """Release 1.x had systemd make a scope for each container."""
    scopes = cgroups.cgroup_of(repo).glob(f"**/{unit_names.scope('*')}")
    return {
        scope.name.removeprefix("docker-").removesuffix(".scope"): scope for scope in scopes if cgroups.start_of(scope)
    }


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

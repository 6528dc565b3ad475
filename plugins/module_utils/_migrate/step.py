"""The step from release 1.x. To the repos it is a reboot, after which the rest of site.yml starts this release.

Each part can be done again, so the next run finishes an interrupted one. From the first converted file on, nothing
of either release runs or starts at boot.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from .._access.host import operators_host
from .._access.ledger import LedgerFile, write_ledger
from .._access.pool.claims import claims_path, write_book
from .._base import paths
from .._base.changes import Changes
from .._base.errors import GpugateError
from .._declare.stored import HostConfig
from .._driver.installer import release_harmful_holds
from .._repos.consent import describe_job, stop_timeout
from .._repos.removal import remove_unit_file, stop_running
from .._repos.rollout import BOOT_LINK, exclusively
from .._repos.shutdown import end_containers, plan_stops, record_end_of_containers
from .._repos.storage.seal import SEAL_MARKER
from .._system import systemd, unit_names
from .formats import former_book, former_config, former_ledger, merged_files
from .homes import adopt_leftovers
from .readiness import busy_error, check_readiness, former_cgroups, running_containers
from .stamp import FIRST_SERIES, STAMP, TOMBSTONE, ReleaseStamp, other_release

_REASON = "the host left release 1.x"
# In this order, so that the warden neither starts a queued job nor takes a gate's end for its clients' leaving.
_SERVICES = (
    (unit_names.TARGET, unit_names.WARDEN),
    ("gpugate-gate@*", "gpugate-relay@*", "gpugate-engine@*", "gpugate-metrics.*"),
)


def migrate(allow_stop: bool, allow_reload: bool, changes: Changes) -> None:
    if other_release() != FIRST_SERIES:
        return
    with exclusively(changes.check_mode):
        # Another run may have held the lock for this.
        if other_release() == FIRST_SERIES:
            config = check_readiness(allow_stop, allow_reload)
            _close_repos(config, allow_stop, changes)
            _convert(changes)
            _end_jobs(config, changes)
            _leave_root(config, changes)
            _clear_away(changes)


def _close_repos(config: HostConfig, allow_stop: bool, changes: Changes) -> None:
    """Containers outlive their daemon, which must not see them end: `unless-stopped` would not bring them back."""
    stopped = []
    for patterns in _SERVICES:
        if units := sorted(systemd.running_units(*patterns)):
            changes.do(f"stop {' '.join(units)}", systemd.act, "stop", units)
            stopped += units
    if not allow_stop and (latecomers := running_containers(config)):
        systemd.act("start", stopped)
        raise busy_error(latecomers)
    changes.write(paths.RELEASE_STAMP, STAMP.text(ReleaseStamp(FIRST_SERIES)))
    changes.remove(BOOT_LINK)


def _convert(changes: Changes) -> None:
    def convert() -> None:
        # A run of the host's own grants.yml takes this lock too, and may have come since the check.
        with LedgerFile(paths.LEDGER).lock():
            if book := former_book():
                write_book(claims_path(paths.LEDGER), book)
            if ledger := former_ledger():
                write_ledger(paths.LEDGER, ledger)
            Changes(check_mode=False).write(paths.FORMER_GRANTS, TOMBSTONE)

    # This comes first, since site.yml of 1.x refuses it, and so cannot start that release on the converted files.
    if config := former_config():
        changes.write(paths.HOST_CONFIG, config.to_text())
    changes.do(f"convert the grants and the queue, in {paths.STATE_DIR}", convert)
    for file in merged_files():
        changes.remove(file)


def _end_jobs(config: HostConfig, changes: Changes) -> None:
    def end(repo: str, longest_seconds: int) -> None:
        stops = plan_stops(repo, _REASON, longest_seconds, former_cgroups)
        end_containers(repo, record_end_of_containers(stops, operators_host()), former_cgroups)

    running = running_containers(config)
    changes.actions += [f"stop container {describe_job(repo, container)}" for repo, container in running]
    if running and not changes.check_mode:
        longest = {repo: max(stop_timeout(each) for r, each in running if r == repo) for repo, _container in running}
        with ThreadPoolExecutor(len(longest)) as pool:
            list(pool.map(end, longest, longest.values()))
        if survivors := running_containers(config):
            raise GpugateError(
                f"These containers did not die: {', '.join(describe_job(*each) for each in survivors)}. One on a lost "
                "card may need a reboot. The repos stay closed until site.yml has run again."
            )
    # Their last act is a call of the old program, so this comes before that is removed.
    changes.do("stop the repos' namespaces", stop_running, unit_names.view("*"))


def _leave_root(config: HostConfig, changes: Changes) -> None:
    """The daemons' data gets its new owners with the rest of the run, as any that is moved in does."""
    for repo in config.repos:
        jobs = unit_names.slice_of(repo).removesuffix(".slice") + "-jobs.slice"
        changes.do(f"stop {jobs}", stop_running, jobs)
        for name in (jobs, f"{jobs}.d/10-fence.conf"):
            remove_unit_file(name, changes)
        adopt_leftovers(config.engine_data(repo), changes)


def _clear_away(changes: Changes) -> None:
    """With no record of what is in service, the run starts each daemon that has containers with a restart policy."""
    # The record of stops may hold entries that a full disk has kept out of the audit log.
    records = sorted(set(paths.RUN_DIR.rglob("*.json")) - {operators_host().stop_record.path})
    for file in (*records, paths.IN_SERVICE, paths.GATE_PROGRAM, paths.AGENT_PROGRAM):
        changes.remove(file)
    # Release 1.0.1 kept it here.
    if (marker := paths.RUN_DIR / "sealed").exists():
        changes.do(f"move {marker} to {SEAL_MARKER}", marker.replace, SEAL_MARKER)
    with changes.warning_of("A hold on a package may keep the next kernel from its NVIDIA driver."):
        release_harmful_holds(changes)
    changes.remove(paths.RELEASE_STAMP)

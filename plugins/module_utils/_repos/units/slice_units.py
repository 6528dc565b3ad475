"""The text of the slices, which hold the fence and the limits, and of what puts a repo's services into its own."""

from __future__ import annotations

from collections.abc import Mapping

from ..._declaration.repos import Repo
from ..._enforcement.fence import CLOSED
from ..._system import unit_names

DAEMON_CPU_WEIGHT = 10000

_FENCE = "10-fence.conf"
# systemd would stop a slice first thing at a shutdown, and send SIGTERM to every process of every container in it.
_OUTLASTS_SHUTDOWN = "[Unit]\nDefaultDependencies=no\n"
_DAEMON_TASKS = 1024
_DAEMON_MEMORY = 256 * 2**20


def shared_slice_units() -> dict[str, str]:
    closed = ["DevicePolicy=closed", *(f"DeviceAllow={rule}" for rule in sorted(CLOSED, reverse=True))]
    return {
        "gpugate.slice.d/10-shutdown.conf": _OUTLASTS_SHUTDOWN,
        # These apply to every gpugate-*.slice, so that a slice is closed even without a file of its own.
        f"gpugate-.slice.d/{_FENCE}": _section("Slice", closed),
        "gpugate-.slice.d/10-shutdown.conf": _OUTLASTS_SHUTDOWN,
    }


def repo_units(repo: Repo) -> dict[str, str]:
    own, view, engine, jobs, jobs_fence = repo_unit_paths(repo.name)
    limits = {"MemoryMax": repo.memory_bytes, "CPUQuota": cpu_percent(repo) and f"{cpu_percent(repo)}%"}
    # The daemon comes first within the limits, so that a repo that has reached them can list and stop its jobs.
    precedence = {"CPUWeight": repo.cpus and DAEMON_CPU_WEIGHT, "MemoryLow": daemon_memory(repo)}
    return {
        own: _slice(f"gpugate repo {repo.name}", _settings({**limits, "TasksMax": all_tasks(repo)})),
        view: _section("Service", [f"Slice={own}"]),
        engine: _section("Service", [f"Slice={own}", *_settings(precedence)]),
        # These stay when `pids` goes, since containers may still run there.
        jobs: _slice(f"gpugate containers of repo {repo.name}", _settings({"TasksMax": repo.pids})),
        jobs_fence: "# This masks the shared file of the same name. The fence is on the slice above.\n",
    }


def repo_unit_paths(repo: str) -> list[str]:
    drop_ins = [f"{service}.d/10-slice.conf" for service in (unit_names.view(repo), unit_names.engine(repo))]
    jobs = unit_names.jobs_slice(repo)
    return [unit_names.slice_of(repo), *drop_ins, jobs, f"{jobs}.d/{_FENCE}"]


def cpu_percent(repo: Repo) -> int | None:
    return round(repo.cpus * 100) if repo.cpus else None


def daemon_memory(repo: Repo) -> int:
    """Return how much the daemon keeps when the repo runs short and the kernel drops cached code."""
    return min(_DAEMON_MEMORY, (repo.memory_bytes or 0) // 3)


def all_tasks(repo: Repo) -> int | None:
    """The kernel cannot reserve tasks, so the daemon, its shims and its builds get as many again, and some more."""
    return 2 * repo.pids + _DAEMON_TASKS if repo.pids else None


def _settings(values: Mapping[str, object]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items() if value]


def _slice(description: str, settings: list[str]) -> str:
    return _section("Unit", [f"Description={description}", ""]) + _section("Slice", settings)


def _section(name: str, lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in (f"[{name}]", *lines))

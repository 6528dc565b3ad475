"""The text of the systemd units and slices. Only validated names and paths go into it."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import PurePosixPath

from .._access.host import CLOSED
from .._base import paths
from .._declare.stored import HostConfig
from .._declare.variables import Repo
from .._gate.policy.refusal import MAX_CONNECTIONS
from .._system import unit_names
from .shutdown import LONGEST_SHUTDOWN_SECONDS

HIDDEN_TREES = ("/run", "/srv", "/var/lib", "/home", "/root", str(paths.CONFIG_DIR))
METRICS_TIMER = "gpugate-metrics.timer"
METRICS_SERVICE = "gpugate-metrics.service"
DAEMON_CPU_WEIGHT = 10000

_FENCE = "10-fence.conf"
# systemd would stop a slice first thing at a shutdown, and send SIGTERM to every process of every container in it.
_OUTLASTS_SHUTDOWN = "[Unit]\nDefaultDependencies=no\n"
_DAEMON_TASKS = 1024
_DAEMON_MEMORY = 256 * 2**20
_RESERVED_MEMORY, _LARGEST_RESERVED_PERCENT = 4 * 2**30, 10


def is_hidden(path: str | PurePosixPath) -> bool:
    return any(PurePosixPath(path).is_relative_to(tree) for tree in HIDDEN_TREES)


def reserved_percent(memory: int) -> int:
    """Return the part of the memory that all repos together leave to the host. A figure in bytes would drift."""
    return min(_LARGEST_RESERVED_PERCENT, math.ceil(100 * _RESERVED_MEMORY / memory))


def _memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def shared_slice_units() -> dict[str, str]:
    closed = ["DevicePolicy=closed", *(f"DeviceAllow={rule}" for rule in sorted(CLOSED, reverse=True))]
    return {
        "gpugate.slice.d/10-shutdown.conf": _OUTLASTS_SHUTDOWN,
        "gpugate.slice.d/10-reserve.conf": _section("Slice", [f"MemoryMax={100 - reserved_percent(_memory())}%"]),
        # These apply to every gpugate-*.slice, so that a slice is closed even without a file of its own.
        f"gpugate-.slice.d/{_FENCE}": _section("Slice", closed),
        "gpugate-.slice.d/10-shutdown.conf": _OUTLASTS_SHUTDOWN,
    }


def repo_units(repo: Repo) -> dict[str, str]:
    own, view, engine = repo_unit_paths(repo.name)
    limits = {"MemoryMax": repo.memory_bytes, "CPUQuota": cpu_percent(repo) and f"{cpu_percent(repo)}%"}
    # The daemon comes first within the limits, so that a repo that has reached them can list and stop its jobs.
    precedence = {"CPUWeight": repo.cpus and DAEMON_CPU_WEIGHT, "MemoryLow": daemon_memory(repo)}
    return {
        own: _slice(f"gpugate repo {repo.name}", _settings({**limits, "TasksMax": all_tasks(repo)})),
        view: _section("Service", [f"Slice={own}"]),
        engine: _section("Service", [f"Slice={own}", *_settings(precedence)]),
    }


def repo_unit_paths(repo: str) -> list[str]:
    drop_ins = [f"{service}.d/10-slice.conf" for service in (unit_names.view(repo), unit_names.engine(repo))]
    return [unit_names.slice_of(repo), *drop_ins]


def cpu_percent(repo: Repo) -> int | None:
    return round(repo.cpus * 100) if repo.cpus else None


def daemon_memory(repo: Repo) -> int:
    """Return how much the daemon keeps when the repo runs short and the kernel drops cached code."""
    return min(_DAEMON_MEMORY, (repo.memory_bytes or 0) // 3)


def all_tasks(repo: Repo) -> int | None:
    """The kernel cannot reserve tasks, so the daemon and its shims get as many again, and some more."""
    return 2 * repo.pids + _DAEMON_TASKS if repo.pids else None


def _settings(values: Mapping[str, object]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items() if value]


def _slice(description: str, settings: list[str]) -> str:
    return _section("Unit", [f"Description={description}", ""]) + _section("Slice", settings)


def _section(name: str, lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in (f"[{name}]", *lines))


def _gate_units(config: HostConfig, python: str) -> dict[str, str]:
    return {
        "gpugate-gate@.socket": _GATE_SOCKET,
        "gpugate-gate@.service": _gate(config, python),
        "gpugate-relay@.socket": _RELAY_SOCKET,
        "gpugate-relay@.service": _relay(python),
    }


_GATE_SOCKET = f"""\
[Unit]
Description=gpugate gate socket of repo %i

[Socket]
ListenStream={paths.gate_socket("%i")}
SocketMode=0660
SocketGroup=gpugate-%i
RemoveOnStop=yes
TriggerLimitIntervalSec=0
"""


_RELAY_SOCKET = f"""\
[Unit]
Description=gpugate Docker socket for the containers of %I

[Socket]
ListenStream={paths.relay_folder("")}/%I.sock
# For any user of a container that has it. No account can enter its folder.
SocketMode=0666
DirectoryMode=0700
RemoveOnStop=yes
TriggerLimitIntervalSec=0
"""


def _relay(python: str) -> str:
    return f"""\
[Unit]
Description=gpugate relay from the containers of %I to their gate
Requires=gpugate-relay@%i.socket
After=gpugate-relay@%i.socket
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={python} -IS {paths.GATE_PROGRAM} --relay %I
SyslogIdentifier=gpugate-relay
TasksMax={3 * MAX_CONNECTIONS}
LimitNOFILE={8 * MAX_CONNECTIONS}
MemoryMax=1G
Environment=MALLOC_ARENA_MAX=1

# It gives these up, with root, before it takes a connection.
CapabilityBoundingSet=CAP_SETUID CAP_SETGID
NoNewPrivileges=yes
ProtectSystem=strict
PrivateDevices=yes
PrivateNetwork=yes
RestrictAddressFamilies=AF_UNIX
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
"""


def _gate(config: HostConfig, python: str) -> str:
    gate = f"{python} -IS {paths.GATE_PROGRAM}"
    counters = paths.gate_counters("%i").parent
    hidden = (*HIDDEN_TREES, config.data_root)
    # The operator chooses where these two are.
    movable = (PurePosixPath(config.inventory_path).parent, PurePosixPath(python).parent.parent)
    uncovered = [f"-{path}" for path in movable if any(path.is_relative_to(tree) for tree in hidden)]
    # The marker shows the disk that the daemon writes to. The workspace may be on another, or show a quota.
    marker = config.folder("%i") / paths.MARKER
    readable = [str(paths.repo_config_dir("%i")), str(paths.STATE_DIR), f"-{marker}", *uncovered]
    return f"""\
[Unit]
Description=gpugate gate of repo %i
# The sandbox holds the daemon's socket file itself, so the gate has to restart when that socket does.
Requires=gpugate-gate@%i.socket gpugate-engine@%i.socket
After=gpugate-gate@%i.socket gpugate-engine@%i.socket
RequiresMountsFor={config.data_root}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={gate} %i
ExecReload={gate} --reload $MAINPID
Restart=always
RestartSec=200ms
SyslogIdentifier=gpugate-gate
RuntimeDirectory={counters.relative_to(paths.RUN_DIR.parent)}
RuntimeDirectoryPreserve=yes

# A connection takes up to two threads, two sockets and two pipes. A reload briefly doubles the threads.
TasksMax={5 * MAX_CONNECTIONS}
LimitNOFILE={8 * MAX_CONNECTIONS}
MemoryMax=1G
Environment=MALLOC_ARENA_MAX=1
# As the daemon has. It gives this limit to a container with IPC_LOCK.
LimitMEMLOCK=infinity

# These two let it create a bind's missing folder inside a member's own, and give it to that member.
CapabilityBoundingSet=CAP_CHOWN CAP_DAC_OVERRIDE
NoNewPrivileges=yes
ProtectSystem=strict
TemporaryFileSystem={" ".join(f"{tree}:ro" for tree in dict.fromkeys(hidden))}
BindPaths={config.workspace("%i")} {counters}
BindReadOnlyPaths={" ".join(readable)}
BindReadOnlyPaths={paths.engine_socket("%i")} /run/systemd/notify
PrivateDevices=yes
PrivateNetwork=yes
PrivateTmp=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
LockPersonality=yes
MemoryDenyWriteExecute=yes
RestrictAddressFamilies=AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
"""


def host_units(config: HostConfig, python: str) -> dict[str, str]:
    """Return the units that all repos share, by their path under /etc/systemd/system."""
    agent = f"{python} -I {paths.AGENT_PROGRAM}"
    return {
        unit_names.TARGET: _target(config),
        unit_names.SEAL: _seal(config.data_root, agent),
        unit_names.SHELLS: _shells(agent),
        unit_names.WARDEN: _warden(agent),
        **shared_slice_units(),
        "gpugate-view@.service": _view(config.data_root, agent),
        "gpugate-engine@.socket": _ENGINE_SOCKET,
        "gpugate-engine@.service": _engine(agent),
        **_gate_units(config, python),
        **(_metrics(agent) if config.metrics_file else {}),
    }


def wanted_units(config: HostConfig) -> list[str]:
    """Return what is up on an idle host. A repo's daemon and gate start with its first request."""
    sockets = [socket for repo in sorted(config.repos) for socket in unit_names.sockets(repo)]
    timers = [METRICS_TIMER] if config.metrics_file else []
    return [unit_names.SEAL, unit_names.SHELLS, unit_names.WARDEN, *sockets, *timers]


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)


def _target(config: HostConfig) -> str:
    return _lines("[Unit]", "Description=gpugate repos", *(f"Wants={unit}" for unit in wanted_units(config)))


def _seal(data_root: str, agent: str) -> str:
    return f"""\
[Unit]
Description=gpugate: mount the data root nosuid,nodev
RequiresMountsFor={data_root}
Before=systemd-user-sessions.service cron.service crond.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={agent} seal
"""


def _shells(agent: str) -> str:
    return f"""\
[Unit]
Description=gpugate: keep login accounts off the cards
After=systemd-modules-load.service
Before=systemd-user-sessions.service cron.service crond.service atd.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={agent} shells
TimeoutStartSec=60
"""


def _warden(agent: str) -> str:
    return f"""\
[Unit]
Description=gpugate warden: ends loans, follows the hardware, keeps the firewall
# The machine's Docker chooses its forwarding policy by whether forwarding is on already, so it goes first.
After=network.target docker.service nftables.service
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={agent} warden
SyslogIdentifier=gpugate-warden
Restart=always
RestartSec=1
NoNewPrivileges=yes
OOMScoreAdjust=-900
# It holds a socket for each shared port that is in use.
LimitNOFILE=65536
"""


def _view(data_root: str, agent: str) -> str:
    hidden = HIDDEN_TREES if is_hidden(data_root) else (*HIDDEN_TREES, data_root)
    return f"""\
# Holds the namespaces of a repo's daemon. Were they the daemon's own, its containers would lose them at each restart.
[Unit]
Description=gpugate namespaces of repo %i
RequiresMountsFor={data_root}
After=network.target remote-fs.target {unit_names.SEAL}
StartLimitIntervalSec=0

[Service]
Type=notify
SyslogIdentifier=gpugate-view
ExecStart={agent} view %i
Restart=on-failure
RestartSec=2
# Data that has been moved in gets its new owners first.
TimeoutStartSec=infinity
# `+` leaves the mounts below in place, and they hide the audit log and the stops under way.
ExecStopPost=-+nsenter --target=1 --mount {agent} release %i
# Newer systemd skips RestartSec when a request waits on the daemon's socket, and would try again without rest.
ExecStopPost=-/bin/sh -c '[ "$$SERVICE_RESULT" != exit-code ] || sleep 2'
TimeoutStopSec={LONGEST_SHUTDOWN_SECONDS + 60}
OOMScoreAdjust=-1000
# The containers are in its cgroup, and the command above ends each in its own way.
Delegate=yes
KillMode=process
OOMPolicy=continue
TasksMax=infinity
# These cap all that runs in the user namespace.
LimitNPROC=infinity
LimitMEMLOCK=infinity
PrivateTmp=yes
ProtectSystem=strict
# Hiding /run also keeps the daemon from adopting the machine's containerd, and from finding firewalld on the bus.
TemporaryFileSystem={" ".join(hidden)} /dev/shm:mode=1777
BindReadOnlyPaths=/run/systemd/notify
"""


_ENGINE_SOCKET = f"""\
[Unit]
Description=gpugate Docker daemon socket of repo %i

[Socket]
ListenStream={paths.engine_socket("%i")}
SocketMode=0600
RemoveOnStop=yes
TriggerLimitIntervalSec=0
"""


def _engine(agent: str) -> str:
    return f"""\
[Unit]
Description=gpugate Docker daemon of repo %i
BindsTo=gpugate-view@%i.service
Requires=gpugate-engine@%i.socket
After=gpugate-view@%i.service gpugate-engine@%i.socket docker.service
# Its networks avoid the routes that the host has when it starts.
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
SyslogIdentifier=gpugate-engine
ExecStart={agent} engine %i
ExecStartPost=-{agent} revive %i
Restart=always
RestartSec=2
TimeoutStartSec=300
# Containers and their shims outlive the daemon.
KillMode=process
OOMPolicy=continue
LimitNOFILE=1048576
LimitNPROC=infinity
LimitMEMLOCK=infinity
TasksMax=infinity
"""


def _metrics(agent: str) -> dict[str, str]:
    description = ("[Unit]", "Description=gpugate metrics for Prometheus", "")
    return {
        METRICS_SERVICE: _lines(
            *description, "[Service]", "Type=oneshot", f"ExecStart={agent} metrics", "TimeoutStartSec=3min"
        ),
        METRICS_TIMER: _lines(*description, "[Timer]", "OnActiveSec=0", "OnUnitActiveSec=1min", "AccuracySec=5s"),
    }

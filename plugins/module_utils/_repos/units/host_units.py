"""The text of the systemd units. Only validated names and paths go into it."""

from __future__ import annotations

from ..._common import paths
from ..._system import unit_names
from ..._system.host_config import HostConfig
from ..shutdown import LONGEST_SHUTDOWN_SECONDS
from .gate_units import gate_units
from .hidden_trees import HIDDEN_TREES, is_hidden
from .slice_units import shared_slice_units

METRICS_TIMER = "gpugate-metrics.timer"
METRICS_SERVICE = "gpugate-metrics.service"


def host_units(config: HostConfig, python: str) -> dict[str, str]:
    """Return the units that all repos share, by their path under /etc/systemd/system."""
    agent = f"{python} -I {paths.AGENT_PROGRAM}"
    return {
        unit_names.TARGET: _target(config),
        unit_names.SEAL: _seal(config.data_root, agent),
        unit_names.WARDEN: _warden(agent),
        **shared_slice_units(),
        "gpugate-view@.service": _view(config.data_root, agent),
        "gpugate-engine@.socket": _ENGINE_SOCKET,
        "gpugate-engine@.service": _engine(agent),
        **gate_units(config, python),
        **(_metrics(agent) if config.metrics_file else {}),
    }


def wanted_units(config: HostConfig) -> list[str]:
    """Return what is up on an idle host. A repo's daemon and gate start with its first request."""
    sockets = [socket for repo in sorted(config.repos) for socket in unit_names.sockets(repo)]
    return [unit_names.SEAL, unit_names.WARDEN, *sockets, *([METRICS_TIMER] if config.metrics_file else [])]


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
# It holds a socket for each shared port that is in use.
LimitNOFILE=65536
"""


def _view(data_root: str, agent: str) -> str:
    hidden = HIDDEN_TREES if is_hidden(data_root) else (*HIDDEN_TREES, data_root)
    config_dir = paths.repo_config_dir("%i")
    return f"""\
# Holds the namespaces of a repo's daemon. Were they the daemon's own, its containers would lose them at each restart.
[Unit]
Description=gpugate namespaces of repo %i
RequiresMountsFor={data_root}
After=network.target remote-fs.target {unit_names.SEAL}

[Service]
Type=exec
ExecStart=/bin/sleep infinity
# `+` leaves the mounts below in place, and they hide the audit log and the stops under way.
ExecStopPost=-+nsenter --target=1 --mount {agent} release %i
TimeoutStopSec={LONGEST_SHUTDOWN_SECONDS + 60}
OOMScoreAdjust=-1000
PrivateNetwork=yes
PrivateIPC=yes
PrivateTmp=yes
ProtectSystem=strict
# Hiding /run also keeps the daemon from adopting the machine's containerd.
TemporaryFileSystem={" ".join(hidden)} /dev/shm:mode=1777
BindPaths={data_root}/%i
BindReadOnlyPaths={config_dir} {config_dir}/resolv.conf:/etc/resolv.conf
BindReadOnlyPaths=/run/systemd/system /run/systemd/notify /run/dbus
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
Delegate=yes
# Containers and their shims outlive the daemon.
KillMode=process
OOMPolicy=continue
OOMScoreAdjust=-500
LimitNOFILE=1048576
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

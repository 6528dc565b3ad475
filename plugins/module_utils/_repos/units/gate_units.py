"""The text of the gate's systemd units."""

from __future__ import annotations

from pathlib import PurePosixPath

from ..._common import paths
from ..._gate.policy.limits import MAX_CONNECTIONS
from ..._system.host_config import HostConfig
from .hidden_trees import HIDDEN_TREES


def gate_units(config: HostConfig, python: str) -> dict[str, str]:
    return {
        "gpugate-gate@.socket": _SOCKET,
        "gpugate-gate@.service": _service(config, python),
        "gpugate-relay@.socket": _RELAY_SOCKET,
        "gpugate-relay@.service": _relay(python),
    }


_SOCKET = f"""\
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
# For any user of a container that has it. Only root can enter its folder.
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
MemoryMax=256M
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


def _service(config: HostConfig, python: str) -> str:
    gate = f"{python} -IS {paths.GATE_PROGRAM}"
    counters = paths.gate_counters("%i").parent
    hidden = (*HIDDEN_TREES, config.data_root)
    # The operator chooses where these two are.
    movable = (PurePosixPath(config.inventory_path).parent, PurePosixPath(python).parent.parent)
    uncovered = [f"-{path}" for path in movable if any(path.is_relative_to(tree) for tree in hidden)]
    readable = [str(paths.repo_config_dir("%i")), str(paths.STATE_DIR), *uncovered]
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
MemoryMax=512M
Environment=MALLOC_ARENA_MAX=1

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

"""The allow-list of JSON fields, for engine API 1.24 to 1.56.

A field that is not here is refused when it has a value and dropped when it has none. These tables need nothing but the
request. What depends on the repo is judged afterwards: see containers.py.
"""

from __future__ import annotations

from .draft import DROPPED_OPTIONS
from .refusal import HardwareRefusal
from .schema import (
    anything,
    at_least,
    dropped,
    flag,
    harmless,
    integer,
    list_of,
    map_of,
    matching,
    refused,
    struct,
    text,
)

ENDPOINT = struct(
    {
        **harmless("Aliases DNSNames DriverOpts EndpointID GwPriority Links MacAddress"),
        **harmless("Gateway IPAddress IPPrefixLen IPv6Gateway GlobalIPv6Address GlobalIPv6PrefixLen"),
        "IPAMConfig": struct(harmless("IPv4Address IPv6Address LinkLocalIPs")),
        "NetworkID": matching(r"(?!host$).*", "the host's network cannot be joined. Use a bridge network."),
    }
)

_NEEDS_SWARM = refused("it belongs to swarm networks. Create a plain bridge network.")
NETWORK_CREATE = struct(
    {
        **harmless("Name Labels Internal Attachable EnableIPv4 EnableIPv6 CheckDuplicate"),
        "Driver": matching("|bridge", "that driver joins the host's interfaces. Use bridge."),
        "Scope": matching("|local", "swarm is closed. Use local."),
        "Options": map_of(
            anything,
            keys=matching(
                r"com\.docker\.network\.(driver\.mtu|container_iface_prefix"
                r"|bridge\.(enable_icc|enable_ip_masquerade|inhibit_ipv4|gateway_mode_ipv[46]))",
                "set only com.docker.network.driver.mtu, .container_iface_prefix, and under .bridge enable_icc, "
                "enable_ip_masquerade, inhibit_ipv4, gateway_mode_ipv4 and gateway_mode_ipv6.",
            ),
        ),
        "IPAM": struct(
            {
                "Driver": matching("|default", "address plugins are closed. Use default."),
                "Config": list_of(struct(harmless("Subnet IPRange Gateway AuxiliaryAddresses"))),
                "Options": refused("the default address driver takes no options. Leave them out."),
            }
        ),
        "Ingress": _NEEDS_SWARM,
        "ConfigOnly": _NEEDS_SWARM,
        "ConfigFrom": _NEEDS_SWARM,
    }
)

NETWORK_CONNECT = struct({"Container": anything, "EndpointConfig": ENDPOINT})

NETWORK_DISCONNECT = struct(harmless("Container Force"))


# Docker's defaults, then pinned memory and debuggers. SYS_NICE is absent: real-time threads would starve other repos.
_CAPABILITIES = (
    "AUDIT_WRITE|CHOWN|DAC_OVERRIDE|FOWNER|FSETID|KILL|MKNOD|NET_BIND_SERVICE|NET_RAW|SETFCAP|SETGID|SETPCAP|SETUID"
    "|SYS_CHROOT|IPC_LOCK|SYS_PTRACE"
)
_TMPFS_OPTION = r"(r[ow]|(no)?(exec|suid|dev|atime|diratime|relatime)|(size|mode|uid|gid|nr_inodes|nr_blocks)=[\w.%]+)"
_OTHER_CONTAINER = r"container:.+"

_SHARED_WITH_HOST = "it shares a namespace with the host. Leave it out."
_LEAVES_THE_FENCE = "it moves the container out of the repo's cgroup. Leave it out."
_STARVES_OTHERS = "it takes the machine's resources ahead of other repos. Leave it out."

CGROUP_PARENT = refused(_LEAVES_THE_FENCE)

_UNMASKS_PROC = refused("it exposes the host's /proc and /sys. Leave out systempaths=unconfined.", even_empty=True)
_VOLUME_DRIVER = matching("|local", "volume plugins can mount anything. Use the local driver.")
_VOLUME_OPTIONS = refused(
    "a volume's driver options can mount any part of the host. Use a plain volume, --tmpfs, or a bind from the "
    "workspace."
)

_RESTART_POLICY = struct(harmless("Name MaximumRetryCount"))

_ULIMIT = struct(
    {
        "Name": matching(r"(?!rtprio$)[a-z]+", _STARVES_OTHERS),
        **harmless("Soft Hard"),
    }
)

_RESOURCES = {
    **harmless("CpuShares CpuPeriod CpuQuota CpusetCpus CpusetMems CpuCount CpuPercent NanoCpus PidsLimit"),
    **harmless("Memory MemoryReservation MemorySwap MemorySwappiness KernelMemory KernelMemoryTCP"),
    # These name devices, but only to throttle them.
    **harmless("BlkioWeight BlkioWeightDevice BlkioDeviceReadBps BlkioDeviceWriteBps BlkioDeviceReadIOps"),
    **harmless("BlkioDeviceWriteIOps IOMaximumIOps IOMaximumBandwidth"),
    "Ulimits": list_of(_ULIMIT),
    "CgroupParent": CGROUP_PARENT,
    "CpuRealtimePeriod": refused(_STARVES_OTHERS),
    "CpuRealtimeRuntime": refused(_STARVES_OTHERS),
    "OomKillDisable": refused(_STARVES_OTHERS),
    "DeviceCgroupRules": refused(
        "device cgroup rules open device nodes with no grant. Leave them out.", HardwareRefusal
    ),
}

_DEVICE = struct({"PathOnHost": text, "PathInContainer": text, "CgroupPermissions": text})

_DEVICE_REQUEST = struct(
    {"Driver": text, "Count": integer, "DeviceIDs": list_of(text), "Capabilities": anything, "Options": anything}
)

_BIND_OPTIONS = struct(
    {
        "Propagation": matching("|r?private", "mounts may not propagate to or from the host. Leave the option out."),
        "CreateMountpoint": flag,
        "NonRecursive": refused("binds always include the mounts below them. Leave out bind-recursive."),
        **harmless("ReadOnlyNonRecursive ReadOnlyForceRecursive"),
    }
)

_MOUNT = struct(
    {
        "Type": text,
        "Source": text,
        "Target": text,
        "ReadOnly": flag,
        "Consistency": anything,
        "BindOptions": _BIND_OPTIONS,
        "VolumeOptions": struct(
            {
                **harmless("NoCopy Labels Subpath"),
                "DriverConfig": struct({"Name": _VOLUME_DRIVER, "Options": _VOLUME_OPTIONS}),
            }
        ),
        "TmpfsOptions": struct(
            {
                **harmless("SizeBytes Mode"),
                "Options": list_of(list_of(matching("(no)?exec", "use exec or noexec."))),
            }
        ),
        "ImageOptions": struct(harmless("Subpath")),
    }
)

_HOST_CONFIG = struct(
    {
        **_RESOURCES,
        **harmless("AutoRemove CapDrop ConsoleSize ContainerIDFile Init Isolation ReadonlyRootfs ShmSize"),
        **harmless("Dns DnsOptions DnsSearch ExtraHosts Links StorageOpt"),
        "RestartPolicy": _RESTART_POLICY,
        # Hardware
        "Devices": list_of(_DEVICE),
        "DeviceRequests": list_of(_DEVICE_REQUEST),
        # `judge_privilege` takes it out, since what it says depends on the image.
        "Privileged": anything,
        "Runtime": matching("|runc|nvidia|amd", "only runc runs here. Leave it out.", HardwareRefusal),
        # Files. Inherited mounts are checked with the container's own, at each start and copy.
        "Binds": list_of(text),
        "Mounts": list_of(_MOUNT),
        "GroupAdd": list_of(text),
        "VolumesFrom": list_of(text),
        "VolumeDriver": _VOLUME_DRIVER,
        "Tmpfs": map_of(
            matching(f"({_TMPFS_OPTION}(,|$))*", "use size, mode, uid, gid and flags such as exec, noexec or ro.")
        ),
        "LogConfig": struct(
            {
                "Type": matching("|json-file|local|none", "that driver reaches the host. Use json-file or local."),
                "Config": anything,
            }
        ),
        # Network
        "NetworkMode": text,
        "PortBindings": map_of(
            list_of(struct({"HostIp": text, "HostPort": text})),
            keys=matching(r"[\d-]+(/tcp|/udp)?", "publish a TCP or UDP port."),
        ),
        "PublishAllPorts": flag,
        # Namespaces. The daemon has an IPC namespace of its own, so that "host" is the repo's.
        "IpcMode": matching(f"|none|private|shareable|host|{_OTHER_CONTAINER}", "use host, private or shareable."),
        "PidMode": matching(f"|{_OTHER_CONTAINER}", _SHARED_WITH_HOST),
        "CgroupnsMode": matching("|private", _SHARED_WITH_HOST),
        "UTSMode": matching("", _SHARED_WITH_HOST),
        "UsernsMode": matching("", _SHARED_WITH_HOST),
        "Sysctls": map_of(
            anything,
            keys=matching(
                r"net\..+|fs\.mqueue\..+|kernel\.(shm\w+|msg\w+|sem)",
                "it would change the whole host. Set only net.*, fs.mqueue.* and System V IPC limits.",
            ),
        ),
        # Confinement
        "CapAdd": list_of(
            matching(
                f"(?i)(CAP_)?({_CAPABILITIES})",
                "it reaches beyond the container. Leave it out: only IPC_LOCK, SYS_PTRACE and Docker's defaults are "
                "allowed.",
            ),
            or_one_string=True,
        ),
        "Capabilities": refused("it replaces the whole set. Use --cap-add and --cap-drop."),
        "SecurityOpt": list_of(
            matching(f"no-new-privileges([=:](true|false))?|{DROPPED_OPTIONS}", "it loosens the sandbox. Leave it out.")
        ),
        "MaskedPaths": _UNMASKS_PROC,
        "ReadonlyPaths": _UNMASKS_PROC,
        "Annotations": refused("the runtime passes annotations to systemd as unit settings. Use labels."),
        "Cgroup": refused(_LEAVES_THE_FENCE),
        "OomScoreAdj": at_least(0, _STARVES_OTHERS),
    }
)

# Env is harmless only because the runtime is runc: NVIDIA's runtime would act on NVIDIA_VISIBLE_DEVICES.
_CONFIG = {
    **harmless("Hostname Domainname User AttachStdin AttachStdout AttachStderr Tty OpenStdin StdinOnce ExposedPorts"),
    **harmless("Cmd Entrypoint Shell ArgsEscaped WorkingDir Volumes Labels OnBuild StopSignal StopTimeout"),
    **harmless("NetworkDisabled MacAddress"),
    "Image": text,
    "Env": list_of(text),
    "Healthcheck": struct(harmless("Test Interval Timeout Retries StartPeriod StartInterval")),
}

CONTAINER_CREATE = struct(
    {
        **_CONFIG,
        "HostConfig": _HOST_CONFIG,
        "NetworkingConfig": struct({"EndpointsConfig": map_of(ENDPOINT)}),
        # The Python SDK repeats it here.
        "Runtime": dropped,
    }
)

_FIXED_AT_CREATION = refused("a container's devices are fixed when it is created. Create a new one with --device.")
CONTAINER_UPDATE = struct(
    {
        **_RESOURCES,
        "RestartPolicy": _RESTART_POLICY,
        "Devices": _FIXED_AT_CREATION,
        "DeviceRequests": _FIXED_AT_CREATION,
    }
)

COMMIT = struct(_CONFIG)

EXEC_CREATE = struct(
    {
        **harmless("AttachStdin AttachStdout AttachStderr Cmd ConsoleSize Container Detach DetachKeys Env Tty User"),
        **harmless("WorkingDir"),
        "Privileged": refused("it gives the process every capability. Leave out --privileged."),
    }
)

EXEC_START = struct(harmless("ConsoleSize Detach Tty"))

VOLUME_CREATE = struct(
    {
        "Name": text,
        "Labels": anything,
        "Driver": _VOLUME_DRIVER,
        "DriverOpts": _VOLUME_OPTIONS,
        "ClusterVolumeSpec": refused("cluster volumes need swarm. Use a plain volume."),
    }
)

LOGIN = struct(harmless("username password auth email serveraddress identitytoken registrytoken"))

NO_FIELDS = struct({})

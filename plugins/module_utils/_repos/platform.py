"""What a machine must be able to do before gpugate is first put on it. No probe leaves a trace."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from .._common.commands import find_program, run
from .._common.files import read_text
from .._system.host_config import HostConfig, RepoConfig
from .._system.mounts import Mounts, mount_of
from .network import ruleset

_NO_OVERLAY = ("nfs", "nfs4", "cifs", "smb3", "9p", "virtiofs", "lustre", "gpfs", "beegfs", "ceph", "glusterfs")
_NO_OVERLAY_LOCAL = ("overlay", "ecryptfs", "vfat", "exfat", "ntfs", "ntfs3", "fuseblk", "drvfs")
_SELINUX = Path("/sys/fs/selinux/enforce")
_VOLATILE = ("tmpfs", "ramfs")
_LINKS = "link add name near type veth peer name far\nlink add name probe type bridge\n"
_KERNEL_CURE = "Boot the distribution's standard kernel, or install its extra modules; on WSL, run `wsl --update`."


def doubts(data_root: str, mounts: Mounts) -> Iterator[str]:
    """What may work after a fashion, and that nobody has tested."""
    mount = mount_of(os.path.realpath(data_root), mounts)
    kind = mount.filesystem if mount else ""
    if kind in (*_NO_OVERLAY, *_NO_OVERLAY_LOCAL, *_VOLATILE) or kind.startswith("fuse."):
        harm = "loses all at a reboot" if kind in _VOLATILE else "Docker cannot keep image layers on"
        yield f"gpugate_data_root: {data_root} is on {kind}, which {harm}. Name a folder on local ext4, XFS or Btrfs."
    if (read_text(_SELINUX) or "").strip() == "1":
        yield (
            "SELinux is enforcing, and gpugate has neither a policy for it nor been tested under it. "
            "Set SELINUX=permissive in /etc/selinux/config and run `setenforce 0`."
        )


def kernel_gaps() -> Iterator[str]:
    """A program that is still to be installed is tried at the next call."""
    as_module = any(Path("/lib/modules", os.uname().release).glob("**/overlay.ko*"))
    if "\toverlay\n" not in Path("/proc/filesystems").read_text() and not as_module:
        yield f"This kernel has no overlay filesystem, which Docker needs for images. {_KERNEL_CURE}"
    sample = HostConfig(network="10.0.0.0/16", repos={"probe": RepoConfig(0, ((1, 2),))})
    for feature, program, script in (
        ("veth and bridge links", ("ip", "-batch", "-"), _LINKS),
        ("the nftables features of gpugate's firewall", ("nft", "-f", "-"), ruleset.script(sample, "127.0.0.1")),
    ):
        if find_program(program[0]) and (probe := run("unshare", "--net", *program, stdin=script, check=False)).code:
            yield f"This kernel lacks {feature} ({' '.join(probe.stderr.split())[:200]}). {_KERNEL_CURE}"
    # Where the kernel cannot filter devices, systemd starts the unit all the same, and no fence would hold.
    probe_unit = ("systemd-run", "--quiet", "--wait", "--collect", "--property=DevicePolicy=strict")
    if not run(*probe_unit, "--property=DeviceAllow=/dev/null rw", "head", "-c0", "/dev/zero", check=False).code:
        yield f"This kernel does not enforce systemd's device rules: it lacks CONFIG_CGROUP_BPF. {_KERNEL_CURE}"

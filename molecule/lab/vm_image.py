"""The disks of the lab's virtual machine, built from Debian's packages with no loop device."""

from __future__ import annotations

import hashlib
import os
import sys
from pathlib import Path

from lab.image import SUITE
from lab.process import STATE, exclusively, execute

_PACKAGES = (
    *("linux-image-cloud-amd64", "initramfs-tools", "udev", "kmod", "zstd", "apparmor", "xfsprogs", "e2fsprogs"),
    *("systemd", "systemd-sysv", "dbus", "openssh-server", "sudo", "procps", "dnsmasq-base"),
    *("python3", "python3-yaml", "python3-apt", "iptables", "nftables", "iproute2"),
    *("docker.io", "docker-cli", "docker-buildx", "busybox-static", "nfs-kernel-server"),
)
_FURNISH = """
systemctl disable nfs-server.service rpcbind.service rpcbind.socket
systemctl disable docker.service containerd.service apt-daily.timer apt-daily-upgrade.timer
systemctl mask getty.target e2scrub_reap.service e2scrub_all.timer xfs_scrub_all.timer fstrim.timer
for account in alice bob carol; do useradd --create-home --shell /bin/bash --password '*' $account; done
echo '/dev/vda / ext4 defaults 0 1' > /etc/fstab
find /etc/apparmor.d -maxdepth 1 -type f ! -name runc -delete
echo 'nameserver 198.51.100.2' > /etc/resolv.conf
mkdir -p /opt/lab/busybox/bin
cd /opt/lab/busybox
cp /usr/bin/busybox bin/
for applet in $(busybox --list); do [ -e bin/$applet ] || ln -s busybox bin/$applet; done
tar -cf ../busybox.tar .
"""
_PACK = """
mkdir tree
tar --extract --numeric-owner --file "$1" --directory tree
tar --extract --keep-directory-symlink --directory tree
cp tree/boot/vmlinuz-* kernel
cp tree/boot/initrd.img-* initrd
mke2fs -q -t ext4 -d tree root.img 4G
rm -rf tree
"""


def make_disks(folder: Path, overlay: bytes) -> None:
    """Put `kernel`, `initrd`, `root.img` and an empty `spare.img` in the folder."""
    execute(["fakeroot", "sh", "-ec", _PACK, "pack", str(ensure())], stdin=overlay, cwd=folder)
    with open(folder / "spare.img", "wb") as spare:
        spare.truncate(2**30)


def ensure() -> Path:
    """Return the archive of the machine's files, building it on first use."""
    recipe = repr((SUITE, _PACKAGES, _FURNISH)).encode()
    archive = STATE / f"vm-{hashlib.sha256(recipe).hexdigest()[:12]}.tar"
    with exclusively("vm-image"):
        if not archive.exists():
            print("Building the virtual machine from Debian's packages; this happens once.", file=sys.stderr)
            partial = STATE / "vm-partial.tar"
            execute(
                [
                    *("mmdebstrap", "--variant=minbase", "--architectures=amd64", f"--include={','.join(_PACKAGES)}"),
                    '--customize-hook=chroot "$1" sh -ec "$FURNISH"',
                    *(SUITE, str(partial), *os.environ.get("GPUGATE_LAB_MIRROR", "").split()),
                ],
                env={"FURNISH": _FURNISH},
                timeout=1800,
            )
            partial.rename(archive)
    return archive

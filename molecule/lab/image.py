"""The image of a lab host, built from Debian's packages with no registry."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import tempfile

from lab import engine
from lab.process import STATE, exclusively, execute

_NEWEST = "trixie"
# `bookworm` has an older systemd, nftables and Python. Its Docker is too old, so it borrows that of the newest.
SUITE = os.environ.get("GPUGATE_LAB_SUITE", _NEWEST)
_ONLY_IN_THE_NEWEST = ("docker.io", "docker-cli", "docker-compose", "docker-buildx")
PACKAGES = (
    *("systemd", "systemd-sysv", "dbus", "openssh-server", "sudo", "procps", "ca-certificates"),
    *("python3", "python3-yaml", "python3-apt", "iptables", "nftables", "iproute2"),
    *("docker.io", "docker-cli", "docker-compose", "docker-buildx", "python3-docker", "busybox-static"),
    # Peers for tests and benchmarks.
    *("haproxy", "docker-registry", "dnsmasq-base", "curl", "socat", "xfsprogs", "promtool"),
    *("dnf", "dnf-plugins-core", "zypper", "createrepo-c", "gnupg", "apt-utils"),
    # What Ubuntu and RHEL run beside it. Tests start them.
    *("needrestart", "ufw", "firewalld", "logrotate"),
)
# These would act on the machine that runs the lab, or only waste its time.
MASKED_UNITS = (
    *("systemd-sysctl.service", "systemd-binfmt.service", "systemd-modules-load.service", "systemd-udevd.service"),
    *("proc-sys-fs-binfmt_misc.automount", "getty.target", "console-getty.service"),
    *("apt-daily.timer", "apt-daily-upgrade.timer", "fstrim.timer", "xfs_scrub_all.timer"),
)
# The machine's own Docker starts on first use, through docker.socket.
DISABLED_UNITS = (
    "docker.service",
    "containerd.service",
    "haproxy.service",
    "docker-registry.service",
    "ssh.service",
    "ufw.service",
    "firewalld.service",
    "logrotate.timer",
)


@functools.cache
def ensure() -> str:
    """Return the image's name, building it on first use."""
    recipe = repr((SUITE, PACKAGES, MASKED_UNITS, DISABLED_UNITS)).encode()
    name = f"gpugate-lab:{hashlib.sha256(recipe).hexdigest()[:12]}"
    docker = engine.client()
    with exclusively("image"):
        if execute([*docker, "image", "inspect", name], check=False).code:
            print("Building the lab's image from Debian's packages; this happens once.", file=sys.stderr)
            with tempfile.NamedTemporaryFile(suffix=".tar", dir=STATE) as archive:
                _bootstrap(archive.name)
                execute([*docker, "import", archive.name, name], timeout=900)
    return name


def _bootstrap(archive: str) -> None:
    borrowed = () if SUITE == _NEWEST else _ONLY_IN_THE_NEWEST
    # Debian 12 has promtool only within Prometheus itself, and its dnf and zypper exclude each other.
    own = [name for name in PACKAGES if not (borrowed and name in (*borrowed, "promtool", "zypper"))]
    sources, packages = "/etc/apt/sources.list", " ".join(f"{name}/{_NEWEST}" for name in borrowed)
    borrow = (
        f"sed -n '1s/ {SUITE} / {_NEWEST} /p' {sources} > {sources}.d/newest.list && apt-get update && "
        f"apt-get install -y --no-install-recommends -t {SUITE} {packages} && rm {sources}.d/newest.list"
    )
    execute(
        [
            *("mmdebstrap", "--variant=minbase", f"--include={','.join(own)}"),
            '--customize-hook=rm "$1/etc/apt/apt.conf.d/99needrestart"',
            *([f'--customize-hook=chroot "$1" sh -c "{borrow}"'] if borrowed else ()),
            f'--customize-hook=chroot "$1" systemctl mask {" ".join(MASKED_UNITS)}',
            f'--customize-hook=chroot "$1" systemctl disable {" ".join(DISABLED_UNITS)}',
            *(SUITE, archive, *os.environ.get("GPUGATE_LAB_MIRROR", "").split()),
        ],
        timeout=1800,
    )

"""What the next boot will find: which kernel starts, which signatures it demands, and which module it would load."""

from __future__ import annotations

import contextlib
import os
import re
import ssl
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .._base.commands import run
from .._cards.machine import attribute, table
from .packages import Versions

_EFI_VARIABLES = "sys/firmware/efi/efivars"
_DEB_KERNEL = re.compile(r"(?:linux-image(?:-unsigned)?|(?:proxmox|pve)-kernel)-([0-9.]+[-+].+?)(?:-(?:un)?signed)?")


@dataclass(frozen=True)
class Signing:
    """What counts on a host that loads only signed modules."""

    # The certificates that the firmware and shim trust, one after another.
    enrolled: bytes = b""
    # The running kernel's list of its keys.
    kernel_keys: str = ""
    dkms_certificate_path: str = "/var/lib/dkms/mok.pub"
    dkms_certificate: bytes = b""

    @property
    def trusts_dkms(self) -> bool:
        # The kernel names a key by an identifier from its certificate.
        identifiers = map(bytes.fromhex, re.findall(r": ((?:[0-9a-f]{2}){8,}): X509", self.kernel_keys))
        certificate = self.dkms_certificate
        return bool(certificate) and (certificate in self.enrolled or any(each in certificate for each in identifiers))


@dataclass(frozen=True)
class Boot:
    # The releases, as `uname -r` gives them.
    kernels: tuple[str, ...]
    # The boot loader's choice, where that is not simply the newest.
    pinned: str | None = None
    with_headers: tuple[str, ...] = ()
    # None where any module loads.
    signing: Signing | None = None

    def next_kernel(self, installs: Versions) -> str:
        return self.pinned or _newest([*self.kernels, *_kernels_among(installs)])

    def has_headers(self, kernel: str, installs: Versions) -> bool:
        by_deb = any(name.endswith(f"-headers-{kernel}") for name in installs)
        return kernel in self.with_headers or by_deb or kernel in _rpm_releases(installs, "devel")


def read_boot(root: Path = Path("/")) -> Boot:
    modules = root / "lib/modules"
    found = {file.name.removeprefix("vmlinuz-") for file in root.glob("boot/vmlinuz-[1-9]*") if file.suffix != ".old"}
    found |= {file.parent.name for file in modules.glob("*/vmlinuz")}
    # A host that keeps no kernel of its own is given the same one again.
    kernels = tuple(sorted(found)) or (os.uname().release,)
    entry = _loader_entry(root)
    chosen = max((kernel for kernel in kernels if kernel in entry), key=len, default=None)
    with_headers = tuple(kernel for kernel in kernels if (modules / kernel / "build/Makefile").exists())
    return Boot(kernels, None if chosen == _newest(kernels) else chosen, with_headers, _read_signing(root))


def _newest(kernels: Iterable[str]) -> str:
    """RHEL's `5.14.0-570.el9` comes before `5.14.0-570.2.1.el9_6`, so the numbers after a word count last."""

    def numbers(kernel: str) -> list[list[int]]:
        return [list(map(int, re.findall("[0-9]+", part))) for part in re.split("[a-z]+", kernel)]

    return max(kernels, key=lambda kernel: (numbers(kernel), kernel))


def _kernels_among(installs: Versions) -> list[str]:
    return [found[1] for found in map(_DEB_KERNEL.fullmatch, installs) if found] + _rpm_releases(installs, "core")


def _rpm_releases(installs: Versions, part: str) -> list[str]:
    endings = {f"kernel-{part}": "", f"kernel-64k-{part}": "+64k"}
    return [f"{installs[name]}.{os.uname().machine}{ending}" for name, ending in endings.items() if name in installs]


def _loader_entry(root: Path) -> str:
    """Return text with the release that the boot loader is set to start, if it is set."""
    if _efi_variable(root, "LoaderInfo").decode("utf-16-le", "ignore").startswith("systemd-boot"):
        entry = _efi_variable(root, "LoaderEntryOneShot") or _efi_variable(root, "LoaderEntryDefault")
        settings = (table(root / folder / "loader/loader.conf", " ") for folder in ("efi", "boot/efi", "boot"))
        return entry.decode("utf-16-le", "ignore") or " ".join(each.get("default", "") for each in settings)
    for folder in (root / "boot/grub", root / "boot/grub2"):
        if menu := attribute(folder / "grub.cfg"):
            return _grub_entry(menu, table(folder / "grubenv", "="))
    return ""


def _grub_entry(menu: str, saved: Mapping[str, str]) -> str:
    default = ["0", *re.findall(r"^\s*set default=\"?([^\"\n]*)", menu, re.MULTILINE)][-1]
    default = saved.get("next_entry") or (saved.get("saved_entry") or "0" if "saved_entry" in default else default)
    steps = default.split(">")
    for place, image in _grub_images(menu):
        if len(place) == len(steps) and all(step in names for step, names in zip(steps, place)):
            return image
    # RHEL's entries are files of their own, named after their kernels. Past one that it lacks, GRUB takes the first.
    return default if "blscfg" in menu else next((image for _place, image in _grub_images(menu)), "")


def _grub_images(menu: str) -> Iterator[tuple[list[set[str]], str]]:
    """Yield each kernel's file, with the number, title and id of its entry and of each submenu around that."""
    blocks: list[set[str]] = []
    counts = [0]
    for line in map(str.strip, menu.splitlines()):
        if line.endswith("{"):
            is_entry = line.startswith(("menuentry ", "submenu "))
            quoted = (text for _quote, text in re.findall(r"(['\"])(.*?)\1", line))
            blocks.append({str(counts[-1]), *quoted} if is_entry else set())
            counts[-1:] = [counts[-1] + is_entry, 0]
        elif line == "}" and blocks:
            del blocks[-1], counts[-1]
        elif found := re.match(r"linux(?:efi|16)?\s+(\S+)", line):
            yield list(blocks), found[1]


def _read_signing(root: Path) -> Signing | None:
    # `mokutil --disable-validation` leaves Secure Boot on, and the kernel unguarded.
    is_secure = _efi_variable(root, "SecureBoot") == b"\1" and _efi_variable(root, "MokSBStateRT") != b"\1"
    is_locked_down = re.search(r"\[(integrity|confidentiality)\]", attribute(root / "sys/kernel/security/lockdown"))
    if not (is_secure or is_locked_down or attribute(root / "sys/module/module/parameters/sig_enforce") == "Y"):
        return None
    # shim's list may be too long for a variable.
    lists = [_bytes(root / "sys/firmware/efi/mok-variables/MokListRT"), _efi_variable(root, "MokListRT")]
    path = _dkms_certificate_path(root)
    certificate = _bytes(root / path.lstrip("/"))
    with contextlib.suppress(ValueError):
        certificate = ssl.PEM_cert_to_DER_cert(certificate.decode())
    return Signing(b"".join([*lists, _efi_variable(root, "db")]), attribute(root / "proc/keys"), path, certificate)


def _dkms_certificate_path(root: Path) -> str:
    files = [root / "etc/dkms/framework.conf", *sorted(root.glob("etc/dkms/framework.conf.d/*.conf"))]
    if named := re.findall(r"^\s*mok_certificate=[\"']?([^\"'\s]+)", "\n".join(map(attribute, files)), re.MULTILINE):
        return str(named[-1])
    is_ubuntu = "ubuntu" in attribute(root / "etc/os-release").lower()
    return "/var/lib/shim-signed/mok/MOK.der" if is_ubuntu else Signing.dkms_certificate_path


def _efi_variable(root: Path, name: str) -> bytes:
    # Four bytes of attributes come first.
    return b"".join(_bytes(file)[4:] for file in root.glob(f"{_EFI_VARIABLES}/{name}-*"))


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


@dataclass(frozen=True)
class KernelModule:
    file: str
    version: str
    # The release that it was built for.
    kernel: str
    is_open: bool = False
    signer: str = ""
    # The serial number of the certificate that signed it.
    serial: bytes = b""


def read_module(kernel: str) -> KernelModule | None:
    """Return what `modprobe nvidia` would load under that kernel."""
    steps = run("modprobe", "--set-version", kernel, "--show-depends", "nvidia", check=False).stdout
    # Debian renames the module, and an `install` rule leads to the one that its alternatives select.
    loads = r"^install .*modprobe (?:-i|--ignore-install) (nvidia\S*)|^insmod \S*/(nvidia)\.ko"
    found = re.search(loads, steps, re.MULTILINE)
    said = run("modinfo", "--set-version", kernel, found[1] or found[2], check=False).stdout if found else ""
    fields = dict(re.findall(r"^(\w+): *(.*(?:\n\t.*)*)", said, re.MULTILINE))
    if "version" not in fields:
        return None
    return KernelModule(
        file=fields.get("filename", ""),
        version=fields["version"],
        kernel=fields.get("vermagic", "").partition(" ")[0],
        is_open="MIT" in fields.get("license", ""),
        signer=fields.get("signer", ""),
        serial=bytes.fromhex("".join(re.findall("[0-9A-Fa-f]{2}", fields.get("sig_key", "")))),
    )

"""Whether NVIDIA's toolkit is to be installed, and setting up its source with a checked signing key."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._base.changes import Changes
from .._base.commands import find_program
from .._base.errors import GpugateError
from .._base.files import locked_unless, read_text, write_atomically
from .._base.paths import RUN_DIR
from .._declare.variables import ToolkitRequest
from .machine import Machine, table
from .package_sources import PACKAGE, Apt, Dnf, Manager, Source, Zypper
from .specs import wants_toolkit

_BEGIN, _END = (f"-----{edge} PGP PUBLIC KEY BLOCK-----" for edge in ("BEGIN", "END"))
_ARMOUR = re.compile(
    rf"{_BEGIN}\n(?:\w+: .*\n)*\n(?P<data>(?:[A-Za-z0-9+/]+\n)*(?:[A-Za-z0-9+/]*==?\n)?)(?P<sum>=[\w+/]{{4}}\n)?{_END}"
)
_PUBLIC_KEY = 6
# Signatures, user IDs, subkeys and user attributes count only where the primary key vouches for them.
_DEPENDENT_PACKETS = (2, 13, 14, 17)


def checked_key(text: str, fingerprint: str, origin: str) -> str:
    """Return the armoured key with nothing around it, if `text` holds that key and no other."""
    found = _ARMOUR.search(text.replace("\r\n", "\n"))
    try:
        present = list(_fingerprints(base64.b64decode(found["data"]))) if found else []
    except (ValueError, IndexError):
        present = []
    if not (found and present):
        raise GpugateError(
            f"{origin} is not an armoured OpenPGP public key. Check gpugate_nvidia_toolkit_mirror and the host's proxy."
        )
    if set(present) != {fingerprint}:
        raise GpugateError(
            f"{origin} holds the key {' and '.join(present)}, where only {fingerprint} is trusted. "
            "If its owner confirms a new key, set gpugate_nvidia_toolkit_key_fingerprint."
        )
    return f"{_BEGIN}\n\n{found['data']}{found['sum'] or ''}{_END}\n"


def _fingerprints(data: bytes) -> Iterator[str]:
    while data:
        tag, start, length = _header(data)
        body, data = data[start : start + length], data[start + length :]
        if len(body) != length or tag not in (_PUBLIC_KEY, *_DEPENDENT_PACKETS):
            raise ValueError("not a packet of a public key")
        if tag == _PUBLIC_KEY:
            if length > 0xFFFF:
                raise ValueError("too long for a key")
            yield hashlib.sha1(b"\x99" + length.to_bytes(2, "big") + body, usedforsecurity=False).hexdigest().upper()


def _header(data: bytes) -> tuple[int, int, int]:
    """Return the first packet's tag, where its body starts, and the body's length."""
    first, second = data[0], data[1]
    if first >> 6 == 0b10 and first & 3 != 3:
        size = 1 << (first & 3)
        return first >> 2 & 15, 1 + size, int.from_bytes(data[1 : 1 + size], "big")
    if first >> 6 == 0b11 and second < 192:
        return first & 63, 2, second
    if first >> 6 == 0b11 and second < 224:
        return first & 63, 3, ((second - 192) << 8) + data[2] + 192
    if first >> 6 == 0b11 and second == 255:
        return first & 63, 6, int.from_bytes(data[2:6], "big")
    raise ValueError("a packet of no fixed length")


_FAMILIES: dict[str, type[Manager]] = {
    **dict.fromkeys(("debian", "ubuntu"), Apt),
    **dict.fromkeys(("fedora", "rhel", "centos"), Dnf),
    **dict.fromkeys(("suse", "opensuse", "sles"), Zypper),
}


@dataclass(frozen=True)
class Installation:
    """What is left for the package manager to do."""

    manager: str
    package: str


def prepare(
    machine: Machine, request: ToolkitRequest, fetch: Callable[[str], str], changes: Changes
) -> Installation | None:
    """Touch the network only where there is something to install."""
    if not wants_toolkit(request.nvidia, machine):
        return None
    manager = package_manager(machine)
    if manager is None:
        if find_program("nvidia-ctk") and not request.version:
            return None
        raise GpugateError(
            "The NVIDIA toolkit can be installed with apt, dnf or zypper, and this system uses none of them. "
            f"Install {PACKAGE} its own way, and leave gpugate_nvidia_toolkit_version unset."
        )
    with locked_unless(changes.check_mode, RUN_DIR / "toolkit.lock"):
        others = manager.other_sources(request.mirror)
        if others:
            # apt refuses to work at all while two files give one repository different keys.
            # Our key stays, since the other file may name it.
            changes.remove(manager.own_source.file)
        if _is_satisfied(manager, request):
            return None
        if not others:
            _add_own_source(manager, request, fetch, changes)
        elif not changes.check_mode:
            _try_other_sources(manager, others)
    return Installation(manager.name, manager.package_argument(request.version))


def is_settled(machine: Machine, request: ToolkitRequest) -> bool:
    """Whether `prepare` would find nothing to do. Where it would fail, it is left to say why."""
    rehearsal = Changes(check_mode=True)
    try:
        # Check mode fetches no key.
        return not (prepare(machine, request, str, rehearsal) or rehearsal.actions or rehearsal.warnings)
    except (GpugateError, OSError):
        return False


def package_manager(machine: Machine) -> Manager | None:
    """Go by the distribution, since a host may have another one's tools too."""
    release = table(machine.path("/etc/os-release"), "=")
    families = [word.strip("\"'") for key in ("ID", "ID_LIKE") for word in release.get(key, "").split()]
    return next((_FAMILIES[family]() for family in families if family in _FAMILIES), None)


def _is_satisfied(manager: Manager, request: ToolkitRequest) -> bool:
    installed = manager.installed()
    if installed is None:
        # A distribution's own package, or a build from source, serves as well.
        return not request.version and find_program("nvidia-ctk") is not None
    return installed.is_complete and request.version in (None, installed.version)


def _add_own_source(manager: Manager, request: ToolkitRequest, fetch: Callable[[str], str], changes: Changes) -> None:
    if changes.check_mode:
        changes.write(manager.own_source.file, manager.definition(request.mirror))
        return
    address = f"{request.mirror}/gpgkey"
    key = checked_key(fetch(address), request.fingerprint, address)
    try:
        with _undone_on_failure(manager.own_source.file, manager.key_file):
            changes.write(manager.key_file, key)
            changes.write(manager.own_source.file, manager.definition(request.mirror))
            manager.refresh(manager.own_source)
    except GpugateError as error:
        raise GpugateError(
            f"{manager.name} cannot use the toolkit's repository at {request.mirror}, so its sources are as they were. "
            f"Mend what it reports, or set gpugate_nvidia_toolkit_mirror. {error}"
        ) from error


def _try_other_sources(manager: Manager, sources: Sequence[Source]) -> None:
    try:
        manager.refresh(sources[0])
    except GpugateError as error:
        files = " and ".join(dict.fromkeys(str(source.file) for source in sources))
        raise GpugateError(
            f"The toolkit's repository is already defined in {files}, and {manager.name} cannot use it. "
            f"Mend that entry, or remove it so that gpugate adds its own. {error}"
        ) from error


@contextlib.contextmanager
def _undone_on_failure(*paths: Path) -> Iterator[None]:
    before = {path: read_text(path) for path in paths}
    try:
        yield
    except GpugateError:
        for path, text in before.items():
            if text is None:
                path.unlink(missing_ok=True)
            else:
                write_atomically(path, text)
        raise

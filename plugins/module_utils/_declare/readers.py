"""The readers that one or two variables have to themselves. What they pass goes into units, rules and commands."""

from __future__ import annotations

import base64
import binascii
import ipaddress
import re
from collections.abc import Mapping
from datetime import datetime

from .._base.cdi_names import NVIDIA_KIND, is_valid_kind
from .._base.paths import CLOSED_TREES, overlapping_tree
from .._base.text import read_size
from .._base.times import read_month, read_when, utc_now
from . import values
from .findings import Findings, quoted, read_keys
from .grants import EVERY_CARD
from .values import DeclarationError

NVIDIAS_MIRROR = "https://nvidia.github.io/libnvidia-container"

# Docker's, but for rtprio, which the gate refuses too.
_ULIMITS = (
    *("core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue", "nice", "nofile", "nproc", "rss", "rttime"),
    *("sigpending", "stack"),
)
_ULIMITS_IN_BYTES = ("core", "data", "fsize", "memlock", "msgqueue", "rss", "stack")
_ULIMIT_ADVICE = "Write a number, -1 for none, or {soft: 1, hard: 2}."
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")


def unit_safe_path(value: object, where: str) -> str:
    path = values.absolute_path(value, where)
    if not re.fullmatch(r"[A-Za-z0-9_./-]+", path):
        raise DeclarationError(where, f"{path!r} goes into unit files. Use only letters, digits and _ . / - in it.")
    return path


def data_root(value: object, where: str) -> str:
    path = unit_safe_path(value, where)
    if tree := overlapping_tree(path, (*CLOSED_TREES, "/usr", "/tmp", "/var/tmp")):
        raise DeclarationError(where, f"{path} overlaps {tree}. Name a folder of its own, like /srv/gpugate.")
    return path


def metrics_file(value: object, where: str) -> str:
    path = values.absolute_path(value, where)
    if not path.endswith(".prom"):
        raise DeclarationError(
            where, f"{path} must name a file ending in .prom, the only kind that the exporter reads."
        )
    return path


def network(value: object, where: str) -> str:
    try:
        return str(ipaddress.IPv4Network(str(value).strip()))
    except ValueError as error:
        raise DeclarationError(where, f"{error}. Write an IPv4 network, like 10.210.0.0/16.") from error


def address_pool(value: object, where: str) -> str:
    pool = network(value, where)
    if ipaddress.IPv4Network(pool).prefixlen > 23:
        raise DeclarationError(where, f"{pool} is too small. Each Docker network takes a /24, so give a /23 or more.")
    return pool


def address(value: object, where: str) -> str:
    try:
        return str(ipaddress.IPv4Address(str(value).strip()))
    except ValueError as error:
        raise DeclarationError(where, f"{quoted(value)} is not an IPv4 address. Write it like 192.0.2.53.") from error


def _url(value: object, where: str) -> str:
    # The value is not repeated: it may hold a password.
    if not re.fullmatch(r"(https?|socks5h?)://[!-~]+", str(value).strip()):
        raise DeclarationError(where, "is not a URL. Write it like https://host:port, with no spaces.")
    return str(value).strip()


def registry(value: object, where: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9.-]+(:[0-9]+|/[0-9]+)?", str(value).strip()):
        raise DeclarationError(where, f"{value!r} is not a registry. Write host:port, or a network like 10.0.0.0/24.")
    return str(value).strip()


def mirror(value: object, where: str) -> str:
    if not re.fullmatch(r"https?://[A-Za-z0-9.:-]+(/[A-Za-z0-9_./-]*)?", str(value).strip()):
        raise DeclarationError(where, "is not a mirror's URL. Write it like https://host:port, with no credentials.")
    return str(value).strip()


def proxy(value: object, where: str) -> dict[str, str]:
    if not isinstance(value, Mapping):
        # The value is not repeated: it may hold a password.
        raise DeclarationError(where, "expected `key: value` lines, like {http: URL, https: URL, no_proxy: [a, b]}.")
    findings = Findings()
    urls = {}
    for key, entry in (read_keys(value, where, ("http", "https", "no_proxy"), findings) or {}).items():
        if entry is not None and key == "no_proxy":
            urls[key] = ",".join(findings.each(entry, f"{where}.{key}", values.text))
        elif entry is not None:
            urls[key] = findings.attempt(_url, entry, f"{where}.{key}") or ""
    findings.raise_mistakes()
    return urls


def certificates(value: object, where: str) -> str:
    """Return them as PEM, whatever YAML has done to their lines. The value is never repeated: it may be a key."""
    if "PRIVATE KEY" in str(value):
        raise DeclarationError(where, "holds a private key. Give the CA's certificate alone.")
    bodies = ["".join(body.split()) for body in _CERTIFICATE.findall(str(value))]
    if not bodies or len(bodies) != str(value).count("-----BEGIN") or not all(map(_is_whole, bodies)):
        raise DeclarationError(
            where, "is not the whole text of a PEM certificate. Write it like \"{{ lookup('file', 'ca.pem') }}\"."
        )
    lines = ("\n".join(re.findall(".{1,64}", body)) for body in bodies)
    return "".join(f"-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n" for text in lines)


def _is_whole(body: str) -> bool:
    """A certificate starts with its own length."""
    try:
        der = base64.b64decode(body, validate=True)
    except binascii.Error:
        return False
    return der[:2] == b"\x30\x82" and int.from_bytes(der[2:4], "big") == len(der) - 4


def ulimits(value: object, where: str) -> dict[str, tuple[int, int]]:
    findings = Findings()
    entries = read_keys(value, where, _ULIMITS, findings) or {}
    limits = {name: findings.attempt(_ulimit, name, entry, f"{where}.{name}") for name, entry in entries.items()}
    findings.raise_mistakes()
    return {name: limit for name, limit in limits.items() if limit}


def _ulimit(name: str, value: object, where: str) -> tuple[int, int]:
    sides = [value.get("soft"), value.get("hard")] if isinstance(value, Mapping) else str(value).split(":")
    if None in sides or len(sides) > 2 or (isinstance(value, Mapping) and len(value) > 2):
        raise DeclarationError(where, f"{quoted(value)} is not a limit. {_ULIMIT_ADVICE}")
    soft, hard = (_limit(name, str(side).strip(), where) for side in (sides[0], sides[-1]))
    if hard != -1 and not 0 <= soft <= hard:
        raise DeclarationError(where, f"the soft limit {sides[0]} is above the hard limit {sides[-1]}. Swap them.")
    if name == "nofile" and hard == -1:
        raise DeclarationError(where, "Linux has no unlimited nofile, so no container would start. Write 1048576.")
    return soft, hard


def _limit(name: str, typed: str, where: str) -> int:
    if re.fullmatch("-1|unlimited|[0-9][0-9_]{0,17}", typed.lower()):
        return int(typed.lower().replace("unlimited", "-1").replace("_", ""))
    if name in _ULIMITS_IN_BYTES:
        return values.parsed(read_size, typed, where)
    if name == "cpu":
        return values.duration(typed, where)
    raise DeclarationError(where, f"{typed!r} is not a limit. {_ULIMIT_ADVICE}")


def drained_cards(value: object, where: str, findings: Findings) -> tuple[str, ...]:
    if str(value).strip().lower() in ("none", "false", "no"):
        return ()
    names = set(findings.each(values.entries(value), where, _drained_name))
    return (EVERY_CARD,) if EVERY_CARD in names else tuple(sorted(names))


def _drained_name(value: object, where: str) -> str:
    if value is True:
        raise DeclarationError(where, "does not say what to drain. Write `all`, or names like nvidia.com/gpu=3.")
    return EVERY_CARD if str(value).strip().lower() == EVERY_CARD else values.device_name(value, where)


def toolkit_version(value: object, where: str) -> str | None:
    if not value or not str(value).strip():
        return None
    found = re.fullmatch(r"v?(\d+\.\d+\.\d+(?:~[a-z0-9.]+)?)(-\d+)?", str(value).strip())
    if not found:
        raise DeclarationError(where, f"{value!r} is not a toolkit version. Write it like 1.20.0 or 1.20.0-1.")
    return found[1] + (found[2] or "-1")


def toolkit_mirror(value: object, where: str) -> str:
    url = str(value).strip().rstrip("/")
    if not re.fullmatch(r"https?://[A-Za-z0-9._~:/%+-]+", url):
        # The value is not repeated: it may hold a password.
        raise DeclarationError(where, f"give an http or https address with no password, like {NVIDIAS_MIRROR}.")
    return url


def key_fingerprint(value: object, where: str) -> str:
    digits = str(value).strip().replace(" ", "").upper().removeprefix("0X")
    if not re.fullmatch(r"[0-9A-F]{40}", digits):
        raise DeclarationError(where, f"{value!r} is not a whole fingerprint. Give all 40 hexadecimal digits.")
    return digits


def cdi_kind(value: object, where: str) -> str:
    kind = values.text(value, where)
    if not is_valid_kind(kind):
        raise DeclarationError(where, f"{kind!r} is not a CDI kind. Write it like example.com/gpu.")
    if kind == NVIDIA_KIND:
        raise DeclarationError(where, f"{kind} belongs to NVIDIA's spec. Choose another kind.")
    return kind


def driver_version(value: object, where: str) -> str:
    # YAML makes 550.12 of 550.120, which `text` refuses.
    version = values.text(str(value) if isinstance(value, int) else value, where).lower().lstrip("rv")
    if not re.fullmatch(r"[0-9]{3,4}(\.[0-9]+){1,2}", version):
        raise DeclarationError(where, f"{value!r} is not a driver's full version. Write it like 580.95.05.")
    return version


def packages(value: object, where: str, findings: Findings) -> tuple[tuple[str, str], ...]:
    """Return each name, with its own version where one was given."""
    return findings.each(values.entries(value), where, _package)


def _package(value: object, where: str) -> tuple[str, str]:
    found = re.fullmatch(r"([A-Za-z0-9][\w.+-]*)(?: *= *([0-9][\w.+:~-]*))?", str(value).strip(), re.ASCII)
    if not found:
        raise DeclarationError(where, f"{value!r} is not a package. Write it like nvidia-open, or NAME=VERSION.")
    return found[1], found[2] or ""


def when(value: object, where: str) -> datetime:
    return values.parsed(lambda text: read_when(text, utc_now()), value, where)


def month(value: object, where: str) -> datetime:
    return values.parsed(lambda text: read_month(text, utc_now()), value, where)


def file_name(value: object, where: str) -> str:
    if not isinstance(value, str):
        raise DeclarationError(where, f"{quoted(value)} is not a file name. Give one, or leave the variable out.")
    return value

"""The source of NVIDIA's toolkit, as apt, dnf and zypper each know it."""

from __future__ import annotations

import configparser
import contextlib
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from .._base.commands import run
from .._base.files import read_text

# The full package adds only the legacy hook and a runtime, which let `--gpus` around CDI.
PACKAGE = "nvidia-container-toolkit-base"


SOURCE_NAME = "gpugate-nvidia-container-toolkit"


@dataclass(frozen=True)
class Source:
    """A file that defines a repository, and the repository's name in it."""

    file: Path
    name: str = SOURCE_NAME


@dataclass(frozen=True)
class Installed:
    version: str
    is_complete: bool = True


class Manager(Protocol):
    name: str
    own_source: Source
    key_file: Path

    def installed(self) -> Installed | None: ...

    def definition(self, mirror: str) -> str: ...

    def other_sources(self, mirror: str) -> list[Source]:
        """Return the enabled definitions of the mirror's repository that someone else wrote."""

    def refresh(self, source: Source) -> None:
        """Fetch and verify the index of this source alone, or raise GpugateError."""

    def package_argument(self, version: str | None) -> str: ...


def is_same_address(one: str, other: str) -> bool:
    """Package managers ignore the scheme and a last slash when they compare repositories."""
    return one.partition("://")[2].rstrip("/") == other.partition("://")[2].rstrip("/")


_APT = Path("/etc/apt")
_ONE_LINE_ENTRY = re.compile(r"^[ \t]*deb(?:-src)?[ \t]+(?:\[[^\]]*\][ \t]*)?(\S+)", re.MULTILINE)


class Apt:
    name = "apt"
    own_source = Source(_APT / "sources.list.d" / f"{SOURCE_NAME}.list")
    key_file = _APT / "keyrings" / f"{SOURCE_NAME}.asc"

    def installed(self) -> Installed | None:
        output = run("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}", PACKAGE, check=False)
        status, _separator, version = output.stdout.partition(" ")
        return None if status in ("", "not-installed", "config-files") else Installed(version, status == "installed")

    def definition(self, mirror: str) -> str:
        return f"# Managed by gpugate.\ndeb [signed-by={self.key_file}] {mirror}/stable/deb/$(ARCH) /\n"

    def other_sources(self, mirror: str) -> list[Source]:
        architecture = run("dpkg", "--print-architecture").stdout.strip()
        parts = sorted(path for path in _APT.glob("sources.list.d/*") if path.suffix in (".list", ".sources"))
        return [
            Source(path)
            for path in (_APT / "sources.list", *parts)
            if path != self.own_source.file
            and any(
                is_same_address(address.replace("$(ARCH)", architecture), f"{mirror}/stable/deb/{architecture}")
                for address in enabled_addresses(read_text(path) or "", is_deb822=path.suffix == ".sources")
            )
        ]

    def refresh(self, source: Source) -> None:
        # The first command reads every source, so it fails where two of them conflict.
        run("apt-get", "indextargets")
        options = (
            f"Dir::Etc::SourceList={source.file}",
            "Dir::Etc::SourceParts=-",
            "APT::Get::List-Cleanup=false",
            "APT::Update::Error-Mode=any",
        )
        run("apt-get", "update", "--quiet", *(f"--option={option}" for option in options), timeout=600)

    def package_argument(self, version: str | None) -> str:
        return f"{PACKAGE}={version}" if version else PACKAGE


def enabled_addresses(text: str, is_deb822: bool) -> list[str]:
    if not is_deb822:
        return _ONE_LINE_ENTRY.findall(text)
    addresses = []
    for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
        lines = re.sub(r"\n[ \t]+", " ", stanza).splitlines()
        fields = {name.lower(): value.strip() for name, _separator, value in (line.partition(":") for line in lines)}
        if fields.get("enabled", "yes").lower() not in ("no", "false"):
            addresses += fields.get("uris", "").split()
    return addresses


# NVIDIA signs the index, which holds each package's checksum, and not every package.
_DEFINITION = """\
# Managed by gpugate.
[{name}]
name=NVIDIA Container Toolkit
baseurl={mirror}/stable/rpm/$basearch
enabled=1
repo_gpgcheck=1
gpgcheck=0
gpgkey=file://{key_file}
"""


class _Rpm:
    own_source: Source
    key_file = Path("/etc/pki/rpm-gpg") / f"{SOURCE_NAME}.asc"

    def installed(self) -> Installed | None:
        output = run("rpm", "--query", "--queryformat=%{VERSION}-%{RELEASE}", PACKAGE, check=False)
        return None if output.code else Installed(output.stdout)

    def definition(self, mirror: str) -> str:
        return _DEFINITION.format(name=SOURCE_NAME, mirror=mirror, key_file=self.key_file)

    def other_sources(self, mirror: str) -> list[Source]:
        architecture = platform.machine()
        return [
            Source(path, name)
            for path in sorted(self.own_source.file.parent.glob("*.repo"))
            if path != self.own_source.file
            for name, address in enabled_repositories(read_text(path) or "").items()
            if is_same_address(address.replace("$basearch", architecture), f"{mirror}/stable/rpm/{architecture}")
        ]


class Dnf(_Rpm):
    name = "dnf"
    own_source = Source(Path("/etc/yum.repos.d") / f"{SOURCE_NAME}.repo")

    def refresh(self, source: Source) -> None:
        strict = f"--setopt={source.name}.skip_if_unavailable=false"
        run("dnf", "--assumeyes", f"--repo={source.name}", strict, "--refresh", "makecache", timeout=600)

    def package_argument(self, version: str | None) -> str:
        return f"{PACKAGE}-{version}" if version else PACKAGE


class Zypper(_Rpm):
    name = "zypper"
    own_source = Source(Path("/etc/zypp/repos.d") / f"{SOURCE_NAME}.repo")

    def refresh(self, source: Source) -> None:
        # Left to import keys itself, zypper would trust whichever one the mirror offers.
        if source == self.own_source:
            run("rpm", "--import", str(self.key_file))
        run("zypper", "--non-interactive", "refresh", "--force", "--repo", source.name, timeout=600)

    def package_argument(self, version: str | None) -> str:
        return f"{PACKAGE}={version}" if version else PACKAGE


def enabled_repositories(text: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    # What a package manager cannot read either defines nothing.
    with contextlib.suppress(configparser.Error):
        parser.read_string(text)
    return {
        name: str(parser[name].get("baseurl", ""))
        for name in parser.sections()
        if str(parser[name].get("enabled", "1")).lower() not in ("0", "no", "false", "off")
    }

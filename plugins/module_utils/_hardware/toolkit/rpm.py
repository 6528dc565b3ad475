"""The toolkit's repository on systems with dnf or zypper."""

from __future__ import annotations

import configparser
import contextlib
import platform
from pathlib import Path

from ..._common.commands import run
from ..._common.files import read_text
from .manager import SOURCE_NAME, Installed, Source, is_same_address
from .request import PACKAGE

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

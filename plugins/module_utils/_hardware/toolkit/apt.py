"""The toolkit's repository on Debian, Ubuntu and their kin."""

from __future__ import annotations

import re
from pathlib import Path

from ..._common.commands import run
from ..._common.files import read_text
from .manager import SOURCE_NAME, Installed, Source, is_same_address
from .request import PACKAGE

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

"""What site.yml leaves on the host for the programs that run without Ansible."""

from __future__ import annotations

import hashlib
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.codec import Codec
from .._base.files import read_text, to_json
from .._base.ports import Ranges, without
from .variables import HostSettings, NotifySettings, RepoSettings


def part(kind: type[Any], whole: object) -> dict[str, Any]:
    """Return the fields that `whole` has from its base class `kind`."""
    return {each.name: getattr(whole, each.name) for each in fields(kind)}


@dataclass(frozen=True)
class _Numbered:
    # Fixed for the repo's life: its link and its addresses derive from it.
    number: int


@dataclass(frozen=True)
class RepoConfig(RepoSettings, _Numbered):
    """A repo as it is set up. Its grants are in the ledger."""


@dataclass(frozen=True)
class Link:
    """The veth pair between the host and a repo's network namespace."""

    interface: str
    subnet: str
    host_address: str
    repo_address: str
    # Where traffic to the host's 127.0.0.1 arrives, so that a port can be published to the host alone.
    loopback_address: str


@dataclass(frozen=True)
class HostConfig(HostSettings):
    """Only Ansible writes it, and every account can read it."""

    # Empty on a host that has not been set up.
    network: str = ""
    repos: Mapping[str, RepoConfig] = field(default_factory=dict)

    def folder(self, repo: str) -> Path:
        return Path(self.data_root, repo)

    def workspace(self, repo: str) -> Path:
        return self.folder(repo) / "workspace"

    def engine_data(self, repo: str) -> Path:
        return self.folder(repo) / "docker"

    def link(self, repo: str) -> Link:
        number = self.repos[repo].number
        base = ipaddress.IPv4Network(self.network).network_address + 8 * number
        return Link(f"gpugate{number}", f"{base}/29", str(base + 1), str(base + 2), str(base + 3))

    def ports_to_share(self) -> Ranges:
        """A repo's own ports stay its own, even inside the shared range."""
        return without(self.shared_ports, (each for repo in self.repos.values() for each in repo.ports))

    def to_text(self) -> str:
        return _CODEC.text(self)


_CODEC = Codec(HostConfig, 2, "Restore it, or remove it and run site.yml.")
# It exists only while there is a receiver.
NOTIFY_FILE = Codec(NotifySettings, 1, "Run site.yml.", 0o600)


def read_host_config(path: Path | None = None) -> HostConfig:
    """A host that has not been set up has no repos."""
    return _CODEC.read(path or paths.HOST_CONFIG) or HostConfig()


def repos_revision() -> str:
    """Return a digest that changes whenever the repos are set up from another declaration."""
    files = (paths.HOST_CONFIG, paths.IN_SERVICE, *sorted(paths.repo_config_dir("").glob("*/gate.json")))
    texts = [read_text(file) or "" for file in files]
    return hashlib.sha256(to_json(texts).encode()).hexdigest()[:16]

"""What site.yml leaves on the host for the programs that run without Ansible."""

from __future__ import annotations

import hashlib
import ipaddress
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .._base import paths
from .._base.codec import read_document
from .._base.errors import GpugateError
from .._base.files import read_text, to_json
from .._base.ports import Ranges, ports_of, read_ranges, stored_ports, without

HOST_FORMAT = 1
_CURE = "Restore it, or remove it and run site.yml."


@dataclass(frozen=True)
class RepoConfig:
    # Fixed for the repo's life: its link and its addresses derive from it.
    number: int
    ports: Ranges = ()
    read_only_paths: tuple[str, ...] = ()
    docker_socket: bool = False
    writable_paths: tuple[str, ...] = ()
    # How each member may bind their own home: "ro" or "rw".
    homes: str | None = None
    # Only for telling members. The units and the quota enforce them.
    limits: Mapping[str, float] = field(default_factory=dict)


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
class HostConfig:
    data_root: str = str(paths.DEFAULT_DATA_ROOT)
    inventory_path: str = str(paths.DEFAULT_INVENTORY)
    network: str = ""
    dns: tuple[str, ...] = ()
    host_ports: tuple[tuple[int, int], ...] = ()
    metrics_file: str | None = None
    repos: Mapping[str, RepoConfig] = field(default_factory=dict)
    shared_ports: Ranges = ()

    def home(self, repo: str) -> Path:
        return Path(self.data_root, repo)

    def workspace(self, repo: str) -> Path:
        return self.home(repo) / "workspace"

    def engine_data(self, repo: str) -> Path:
        return self.home(repo) / "docker"

    def link(self, repo: str) -> Link:
        number = self.repos[repo].number
        base = ipaddress.IPv4Network(self.network).network_address + 8 * number
        return Link(f"gpugate{number}", f"{base}/29", str(base + 1), str(base + 2), str(base + 3))

    def ports_to_share(self) -> Ranges:
        """A repo's own ports stay its own, even inside the shared range."""
        return without(self.shared_ports, (each for repo in self.repos.values() for each in repo.ports))

    def to_text(self) -> str:
        repos = {name: {**asdict(repo), **stored_ports(repo.ports)} for name, repo in self.repos.items()}
        return to_json({"format": HOST_FORMAT, **asdict(self), "repos": repos})


def read_host_config(path: Path | None = None) -> HostConfig:
    """A host that has not been set up has no repos."""
    path = path or paths.HOST_CONFIG
    document = read_document(path, HOST_FORMAT, _CURE)
    if document is None:
        return HostConfig()
    try:
        return HostConfig(
            data_root=document["data_root"],
            inventory_path=document["inventory_path"],
            network=document["network"],
            dns=tuple(document["dns"]),
            host_ports=tuple((low, high) for low, high in document["host_ports"]),
            metrics_file=document["metrics_file"],
            repos={
                name: RepoConfig(
                    number=repo["number"],
                    ports=ports_of(repo),
                    read_only_paths=tuple(repo["read_only_paths"]),
                    docker_socket=repo.get("docker_socket", False),
                    writable_paths=tuple(repo.get("writable_paths", ())),
                    homes=repo.get("homes"),
                    limits=dict(repo.get("limits", {})),
                )
                for name, repo in document["repos"].items()
            },
            shared_ports=read_ranges(document.get("shared_ports", ())),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise GpugateError(f"{path} is unreadable ({type(error).__name__}: {error}). {_CURE}") from error


def repos_revision() -> str:
    """Return a digest that changes whenever the repos are set up from another declaration."""
    files = (paths.HOST_CONFIG, paths.IN_SERVICE, *sorted(paths.repo_config_dir("").glob("*/gate.json")))
    texts = [read_text(file) or "" for file in files]
    return hashlib.sha256(to_json(texts).encode()).hexdigest()[:16]

"""Where things live on a host, and the parts of it that no container may be shown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

CDI_DIR = Path("/etc/cdi")
DEFAULT_INVENTORY = Path("/etc/rediacc/gpu/inventory.json")
DEFAULT_DATA_ROOT = Path("/srv/gpugate")
# In each repo's folder.
MARKER = "gpugate.json"

CONFIG_DIR = Path("/etc/gpugate")
HOST_CONFIG = CONFIG_DIR / "host.json"
NOTIFY_CONFIG = CONFIG_DIR / "notify.json"
FLEET = CONFIG_DIR / "fleet.json"
SHARED_DIRECTORIES = CONFIG_DIR / "shared-directories"
REPO_CONFIG_FILES = ("daemon.json", "gate.json", "members.json", "resolv.conf", "registry-ca.pem", "build-proxy.json")

STATE_DIR = Path("/var/lib/gpugate")
LEDGER = STATE_DIR / "ledger.json"
FORMER_GRANTS = STATE_DIR / "grants.json"
IN_SERVICE = STATE_DIR / "in-service.json"
DRIVER_UPGRADE = STATE_DIR / "driver-upgrade.json"
HEALTH = STATE_DIR / "health.json"
OUTBOX = STATE_DIR / "outbox.json"
BALLAST = STATE_DIR.with_name("gpugate.ballast")

RUN_DIR = Path("/run/gpugate")
# Guards the firewall, the links and the mounts. Programs of every release must agree on its name.
PLUMBING_LOCK = RUN_DIR / "plumbing.lock"
REPOS_LOCK = RUN_DIR / "repos.lock"
UNIT_DIR = Path("/etc/systemd/system")

PROGRAM_DIR = Path("/usr/local/lib/gpugate")
GATE_PROGRAM = PROGRAM_DIR / "gate.pyz"
AGENT_PROGRAM = PROGRAM_DIR / "agent.pyz"
RELEASE_STAMP = PROGRAM_DIR / "release.json"
COMMAND = Path("/usr/local/bin/gpugate")
BASH_COMPLETION = Path("/usr/local/share/bash-completion/completions/gpugate")
ZSH_COMPLETION = Path("/usr/local/share/zsh/site-functions/_gpugate")
# In a gate's private /tmp. It says that the gate's sandbox has been given the repo's folders.
GATE_HAS_FOLDERS = "/tmp/has-folders"


def usage_dir() -> Path:
    return STATE_DIR / "usage"


def history_files(repo: str) -> tuple[Path, Path]:
    """Return the one that is being written, and the one before it."""
    return STATE_DIR / "history" / f"{repo}.log", STATE_DIR / "history" / f"{repo}.log.1"


def repo_config_dir(repo: str) -> Path:
    return CONFIG_DIR / "repos" / repo


def resolv_conf(repo: str) -> Path:
    return repo_config_dir(repo) / "resolv.conf"


def registry_ca(repo: str) -> Path:
    return repo_config_dir(repo) / "registry-ca.pem"


def build_proxy(repo: str) -> Path:
    return repo_config_dir(repo) / "build-proxy.json"


def gate_socket(repo: str) -> Path:
    return RUN_DIR / f"{repo}.sock"


def engine_socket(repo: str) -> Path:
    return RUN_DIR / "engine" / f"{repo}.sock"


def relay_folder(repo: str) -> Path:
    # A unit's instance spells this path with a dash for its slash, so the repo's own dashes are dots.
    return RUN_DIR / "relays" / repo.replace("-", ".")


def relay_socket(repo: str, uid: int) -> Path:
    """It leads to the repo's gate, as that account."""
    return relay_folder(repo) / f"{uid}.sock"


def relay_uids(sources: Iterable[str]) -> set[int]:
    """Return the accounts as which a container with these mounts can call its gate."""
    pattern = re.compile(rf"{relay_folder('')}/[^/]+/([0-9]{{1,10}})\.sock")
    return {int(match[1]) for match in map(pattern.fullmatch, sources) if match}


def mounts_lock(repo: str) -> Path:
    return RUN_DIR / "mounts" / f"{repo}.lock"


def members_lock(repo: str) -> Path:
    return RUN_DIR / "members" / f"{repo}.lock"


def gate_counters(repo: str) -> Path:
    return RUN_DIR / "counters" / repo / "counters.json"


def bind_roots(repo: str) -> Path:
    """It is beside the counters, since a gate's sandbox shows it that folder of /run alone."""
    return gate_counters(repo).with_name("bind-roots.json")


def warden_socket(repo: str) -> Path:
    """It is beside the counters too, so no other repo's gate can reach it."""
    return gate_counters(repo).with_name("warden.sock")


CLOSED_TREES = (
    *("/dev", "/proc", "/sys", "/run", "/var/run", "/etc", "/boot"),
    *("/var/lib/docker", "/var/lib/containerd", str(STATE_DIR)),
)
# Whoever writes in one of these as root has the host.
SYSTEM_TREES = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib64", "/snap", "/nix", "/root", "/tmp"),
    *(f"/var/{name}" for name in ("lib", "log", "spool", "mail", "backups", "cache", "tmp")),
)


def overlapping_tree(path: str, trees: Sequence[str]) -> str | None:
    given = PurePosixPath(path)
    return next((t for t in trees if given.is_relative_to(t) or PurePosixPath(t).is_relative_to(given)), None)

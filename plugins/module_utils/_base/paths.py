"""Where things live on a host, and the parts of it that no container may be shown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from .glossary import Glossary

# Those that an operator may want to read, back up or watch.
FILES: Glossary[Path] = Glossary()

CDI_DIR = FILES.define(
    Path("/etc/cdi"), "The [CDI specs](hardware.md#cdi-names), which define the names that you can grant."
)
DEFAULT_INVENTORY = FILES.define(
    Path("/etc/rediacc/gpu/inventory.json"),
    "The host's [cards](json.md#the-hosts-inventory). Every account can read it.",
)
DEFAULT_DATA_ROOT = FILES.define(
    Path("/srv/gpugate"),
    "The data root. Each repo's folder has `workspace`, its daemon's data in `docker`, and the marker `gpugate.json`.",
)
# In each repo's folder.
MARKER = "gpugate.json"

CONFIG_DIR = Path("/etc/gpugate")
HOST_CONFIG = FILES.define(CONFIG_DIR / "host.json", "The host's settings and repos, as Ansible declared them.")
NOTIFY_CONFIG = FILES.define(CONFIG_DIR / "notify.json", "The webhooks. Only root can read it.")
SHARED_DIRECTORIES = FILES.define(CONFIG_DIR / "shared-directories", "`persistenced_directories`, one to a line.")
REFRESH_CONFIG = FILES.define(
    CONFIG_DIR / "cdi-refresh.json", "The toolkit setting and the CDI kinds, for the refresh at boot."
)
HOST_SHELLS = FILES.define(CONFIG_DIR / "host-shells.json", "The uids whose own processes get no card.")
SHELL_ACCESS = FILES.define(CONFIG_DIR / "shell-access.json", "The accounts and groups of `gpugate_shell_access`.")
REPO_CONFIGS = FILES.define(
    CONFIG_DIR / "repos",
    "A folder for each repo, with `gate.json`, `daemon.json`, `members.json` and `resolv.conf`, and where they are "
    "declared `build-proxy.json` and `registry-ca.pem`.",
)
FLEET = FILES.define(
    CONFIG_DIR / "fleet.json",
    "The [other hosts](../tasks/several-hosts.md), with their addresses and members. Every account can read it.",
)
REPO_CONFIG_FILES = ("daemon.json", "gate.json", "members.json", "resolv.conf", "registry-ca.pem", "build-proxy.json")

STATE_DIR = Path("/var/lib/gpugate")
LEDGER = FILES.define(STATE_DIR / "ledger.json", "The ledger: grants, loans, the pool's terms, drains and policies.")
AUDIT_LOG = FILES.define(STATE_DIR / "audit.log", "The [audit log](events.md#the-audit-log).")
CLAIMS = FILES.define(STATE_DIR / "claims.json", "Who holds the pool's cards, and the queue.")
USAGE = FILES.define(
    STATE_DIR / "usage", "Card-hours, in a file for each day. The latest 400 days with any use are kept."
)
HISTORY = FILES.define(
    STATE_DIR / "history",
    "What `gpugate why` reads, as `REPO.log`. It keeps the latest 4 to 8 MiB, which is at least some 3,000 "
    "containers. Only root and that repo's members can read it.",
)
FORMER_GRANTS = FILES.define(
    STATE_DIR / "grants.json", "It holds no data. It makes playbooks that do not know the ledger refuse the host."
)
IN_SERVICE = FILES.define(
    STATE_DIR / "in-service.json",
    "Digests of what is running, so that a run can finish the restarts of an interrupted one.",
)
DRIVER_UPGRADE = FILES.define(
    STATE_DIR / "driver-upgrade.json", "The drain of a driver upgrade, while one is under way."
)
HEALTH = FILES.define(STATE_DIR / "health.json", "The cards' faults, once there have been any.")
IMPORTS = FILES.define(STATE_DIR / "imports.json", "The volumes that `gpugate import` has begun and not finished.")
SHARED_LAYERS = FILES.define(
    STATE_DIR / "shared-layers.json", "The image layers that are stored once already. Only root can read it."
)
OUTBOX = FILES.define(
    STATE_DIR / "outbox.json", "What each webhook has been told, and what is still to be sent. Only root can read it."
)
BALLAST = FILES.define(
    STATE_DIR.with_name("gpugate.ballast"),
    "[Space set aside](../tasks/limits.md#the-hosts-reserve) so that the ledger can be written on a full disk.",
)

RUN_DIR = FILES.define(
    Path("/run/gpugate"),
    "Each repo's socket as `REPO.sock`, and locks, counters, leases of shared ports, the latest sample and the stops "
    "under way. It lasts until the next boot.",
)
# Guards the firewall, the links and the mounts. Programs of every release must agree on its name.
PLUMBING_LOCK = RUN_DIR / "plumbing.lock"
REPOS_LOCK = RUN_DIR / "repos.lock"
# In a view, whose /run is its own: what root keeps there.
VIEW_DIR = RUN_DIR
UNIT_DIR = Path("/etc/systemd/system")

PROGRAM_DIR = FILES.define(Path("/usr/local/lib/gpugate"), "The programs, as zip files that the controller packs.")
GATE_PROGRAM = PROGRAM_DIR / "gate.pyz"
AGENT_PROGRAM = PROGRAM_DIR / "agent.pyz"
RELEASE_STAMP = FILES.define(
    PROGRAM_DIR / "release.json",
    "The release that the host runs. It is written once all of that release is in service.",
)
COMMAND = FILES.define(Path("/usr/local/bin/gpugate"), "The [command](commands.md).")
BASH_COMPLETION = FILES.define(
    Path("/usr/local/share/bash-completion/completions/gpugate"), "The command's completion for bash."
)
ZSH_COMPLETION = FILES.define(Path("/usr/local/share/zsh/site-functions/_gpugate"), "The command's completion for zsh.")
SOCKET_PROFILE = FILES.define(
    Path("/etc/profile.d/gpugate.sh"), "With `gpugate_default_socket`, it sets `DOCKER_HOST` in login shells."
)
SSHD_DROP_IN = FILES.define(
    Path("/etc/ssh/sshd_config.d/90-gpugate.conf"),
    "With `gpugate_default_socket`, it sets `DOCKER_HOST` for commands that come over SSH.",
)
SHELLS_PROFILE = FILES.define(
    Path("/etc/profile.d/gpugate-shells.sh"), "It makes `nvidia-smi` in a login shell explain why it gets no card."
)
NEEDRESTART_FILE = FILES.define(
    Path("/etc/needrestart/conf.d/gpugate.conf"), "It keeps needrestart from ending the repos' jobs."
)
# In a gate's private /tmp. It says that the gate's sandbox has been given the repo's folders.
GATE_HAS_FOLDERS = "/tmp/has-folders"


def usage_dir() -> Path:
    return STATE_DIR / USAGE.name


def history_files(repo: str) -> tuple[Path, Path]:
    """Return the one that is being written, and the one before it."""
    folder = STATE_DIR / HISTORY.name
    return folder / f"{repo}.log", folder / f"{repo}.log.1"


def repo_config_dir(repo: str) -> Path:
    return CONFIG_DIR / REPO_CONFIGS.name / repo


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


def shared_lock(repo: str) -> Path:
    return RUN_DIR / "mounts" / f"{repo}.shared.lock"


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


def hook_socket(repo: str) -> Path:
    """The hooks of the repo's containers ask the warden here. Only its own view shows it."""
    return RUN_DIR / "hooks" / repo / "warden.sock"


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

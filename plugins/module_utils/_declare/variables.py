"""The table of variables. Each field is a row: the kind of its value, its default, and what it means.

The readers, validate.yml and what the modules are given all come from here. So do the roles' argument specs and
the manual's reference, which `python tests/support/generate.py` rewrites.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from .._base import paths
from .._base.ports import Ranges, merged
from . import folders, readers, values
from .fleet import ssh_address
from .grants import DeclaredGrant
from .receivers import Receiver, gather_receivers
from .rows import Kind, Row, one, one_of, read_elsewhere, row, rows_of, several

# The parts of each playbook, as `read_by` names them.
PLAYBOOKS = {
    "site": ("preflight", "nvidia_toolkit", "cdi_specs", "cdi_refresh", "persistenced", "gate", "grants"),
    **{name: (name,) for name in ("grants", "driver", "uninstall", "report", "images")},
}


def _once_each(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


_SWITCH = one(values.boolean, "bool")
_PORTS = several(values.port_range, merged, split=",")
_FOLDERS = several(folders.folder, split="")
_STOCK_FLAGS = one_of("refuse", "translate")
_PROXY = one(readers.proxy, "dict")
_FILE = one(readers.file_name)


@dataclass(frozen=True)
class RepoSettings:
    """The keys of a repo that are in host.json and gate.json. A new row changes their format."""

    ports: Ranges = row(
        _PORTS,
        (),
        "The host ports, TCP and UDP, that only this repo may publish: a port, a range, or a list such as "
        "`[8100-8199, 11434]`. They may not overlap another repo's, or include a port on which something listens.",
    )
    read_only_paths: tuple[str, ...] = row(
        _FOLDERS,
        (),
        'Folders that containers may bind read-only. `"~"` stands for each member\'s own home. A folder is refused if '
        "it overlaps `/dev`, `/proc`, `/sys`, `/run`, `/etc`, `/boot`, the data root, or the state of Docker, "
        "containerd or gpugate. Other system folders, such as `/root`, `/usr` and `/var/log`, get a warning.",
    )
    writable_paths: tuple[str, ...] = row(
        _FOLDERS,
        (),
        'Folders that containers may bind and write to. `"~"` stands for each member\'s own home. The others must be '
        "[mounted `nosuid,nodev`](../tasks/folders.md#let-containers-write-to-a-folder-or-a-home).",
    )
    # How each member may bind their own home: "ro" or "rw". It takes the place of `~` in the two lists.
    homes: str | None = None
    users: tuple[str, ...] = row(
        several(values.user_name, _once_each, split=","),
        (),
        "Existing accounts that may use the repo. They are put in the group `gpugate-NAME`, which applies from their "
        "next login.",
    )
    groups: tuple[str, ...] = row(
        several(values.group_name, _once_each, split=","),
        (),
        "Unix groups, local or from a directory, whose people are "
        "[members](../tasks/teams.md#take-members-from-a-group) too. The host follows changes with no run of Ansible.",
    )
    acts_for_others: tuple[str, ...] = row(
        several(values.user_name, _once_each, split=","),
        (),
        "Members, such as the account of a JupyterHub, that may name another person in the label "
        "`gpugate.for`. That container's use and turns are then that person's.",
    )
    memory_bytes: int | None = row(
        one(values.size, least_mebibytes=256),
        None,
        "The [most memory](../tasks/limits.md) that the repo may use, such as `64G`",
        name="limits.memory",
    )
    cpus: float | None = row(
        one(values.cpu_count), None, "The most CPUs that it may use, such as `16` or `0.5`", name="limits.cpus"
    )
    # runc takes a dozen threads to start a container, and the kernel counts to 4194304.
    pids: int | None = row(
        one(values.whole_number, lowest=32, highest=2_000_000),
        None,
        "The most processes and threads that its containers may have",
        name="limits.pids",
    )
    disk_bytes: int | None = row(
        one(values.size, least_mebibytes=16),
        None,
        "The most disk space that it may use, such as `2T`",
        name="limits.disk",
    )
    docker_socket: bool = row(
        _SWITCH,
        False,
        "With `true`, a container that binds `/var/run/docker.sock` gets [the repo's own "
        "socket](../security.md#the-docker-socket), as CI runners and Testcontainers need",
    )


@dataclass(frozen=True)
class _Named:
    name: str = row(
        one(values.repo_name), "", "The repo's name, of up to 24 lower-case letters, digits, dashes and underscores"
    )


@dataclass(frozen=True)
class Repo(RepoSettings, _Named):
    """An entry of gpugate_repos."""

    grants: tuple[DeclaredGrant, ...] = row(
        read_elsewhere("list"),
        (),
        "The repo's cards. Each entry is a CDI name, or a mapping with `device` and any of `exclusive`, `until`, "
        "`lent_by`, `from` and `lend_idle`. See [Grant and lend cards](../tasks/grants.md).",
    )
    pool_cards: int = row(
        one(values.whole_number, lowest=0, highest=1000),
        0,
        "How many of [the pool's](../tasks/pool.md) cards the repo may hold at once, as in `pool: {cards: 2}`",
        name="pool.cards",
    )
    cards_per_person: int | None = row(
        one(values.whole_number, lowest=1, highest=1000),
        None,
        "How many of the pool's cards each member may hold at once",
        name="pool.cards_per_person",
    )
    fork_of: str | None = row(
        one(values.repo_name),
        None,
        "Another repo, whose workspace is copied when this one is created. Grants, images and containers are not "
        "copied.",
    )
    stock_flags: str | None = row(
        _STOCK_FLAGS, None, "`refuse` or `translate`. It overrides `gpugate_stock_flags` for this repo."
    )


@dataclass(frozen=True)
class PoolSettings:
    """The keys of gpugate_pool."""

    devices: tuple[str, ...] = row(
        several(values.device_name, lambda names: tuple(dict.fromkeys(names))), (), "The CDI names of the pool's cards"
    )
    max_seconds: int | None = row(
        one(values.duration), None, "How long a job may run before it is stopped", name="max_time"
    )
    idle_seconds: int | None = row(
        one(values.duration),
        None,
        "How long a job may leave its cards idle while another job waits for them",
        name="idle_time",
    )
    parts: bool = row(_SWITCH, False, "With `true`, jobs may [share a card](../tasks/pool.md#let-jobs-share-a-card)")


@dataclass(frozen=True)
class GrantSettings:
    READ_BY = "grants"

    repos: object = row(
        read_elsewhere("list"),
        None,
        "All [repos](#keys-of-a-repo) of the host. It has no default, so that a misspelling cannot revoke everything. "
        "For no repos, write `[]`.",
        shown="required",
        read_by="preflight gate",
    )
    pool: object = row(
        read_elsewhere("dict"),
        None,
        "[The pool](#keys-of-the-pool), whose cards go to whichever job asks for one",
        since="1.1.0",
    )
    on_revoke: str = row(
        one_of("report", "stop"),
        "report",
        "What happens to a running container whose card is revoked. `report` lets it finish, and `stop` stops it.",
    )
    revoke_grace_seconds: int = row(
        one(values.seconds, longest=120),
        30,
        "How many seconds a container gets between its stop signal and SIGKILL when it has to give up a card, at most "
        "120",
    )
    drain: tuple[str, ...] = row(
        Kind(readers.drained_cards, "list"),
        (),
        "The CDI names of cards to [take out of service](../tasks/maintenance.md#drain-a-card), or `all`",
        since="1.1.0",
    )
    on_unhealthy: str = row(
        one_of("report", "cordon"),
        "cordon",
        "`cordon` keeps new jobs off an [unhealthy card](../tasks/maintenance.md#when-a-card-is-unhealthy), and "
        "`report` leaves it in use",
        since="1.1.0",
    )


@dataclass(frozen=True)
class HostSettings:
    """These are in host.json and gate.json, which every account can read. A new row changes their format."""

    READ_BY = "preflight gate"

    data_root: str = row(
        one(readers.data_root),
        str(paths.DEFAULT_DATA_ROOT),
        "The folder for the repos' workspaces and Docker data. It can be "
        "[moved](../tasks/backups.md#move-the-data-root).",
        read_by="uninstall",
    )
    inventory_path: str = row(
        one(readers.unit_safe_path),
        str(paths.DEFAULT_INVENTORY),
        "The file in which the host's cards are recorded",
        read_by="uninstall report images",
    )
    cuda_check: str = row(
        one_of("off", "warn", "refuse"),
        "warn",
        "What the gate does about an image that [does not suit the driver](images.md#the-gates-check): `off`, `warn` "
        "or `refuse`",
    )
    host_shells: str = row(
        one_of("report", "deny"),
        "deny",
        "`deny` keeps [people's processes outside containers](../security.md#host-shells) off the cards, and `report` "
        "only lists them",
        since="1.1.0",
    )
    stock_flags: str = row(
        _STOCK_FLAGS,
        "refuse",
        "`refuse` rejects `--gpus`, `--network host` and [similar options](docker.md#what-is-translated), and "
        "`translate` maps them to what the repo has. A change restarts the repo's daemon: containers keep running, "
        "but attached sessions are cut.",
        since="1.1.0",
    )
    default_socket: bool = row(
        _SWITCH,
        False,
        "With `true`, a member of exactly one repo gets [`DOCKER_HOST` at "
        "login](../tasks/teams.md#set-docker_host-at-login)",
        since="1.1.0",
    )
    metrics_file: str | None = row(
        one(readers.metrics_file),
        None,
        "The `.prom` file to which [metrics](../tasks/monitoring.md#use-prometheus-and-grafana) are written",
    )
    disk_reserve: int | None = row(
        one(values.size, least_mebibytes=1, user="a reserve"),
        None,
        "The free space below which [pulls, loads and builds are refused](../tasks/limits.md#the-hosts-reserve)",
        shown="5% of the disk, at most `100G`",
        since="2.0.0",
    )
    share_layers: bool = row(
        _SWITCH,
        True,
        "On XFS and Btrfs, image layers that several repos have are "
        "[stored once](../tasks/backups.md#store-shared-layers-once)",
        since="2.0.0",
    )
    network: str = row(
        one(readers.network),
        "10.210.0.0/16",
        "The addresses for the links between the host and its repos, of which each takes eight. It must not overlap a "
        "route of the host.",
    )
    dns: tuple[str, ...] = row(
        several(readers.address), (), "The IPv4 resolvers that the repos use", shown="the host's"
    )
    link_local_access: tuple[str, ...] = row(
        several(readers.address),
        (),
        "[Link-local and metadata addresses](../security.md#link-local-addresses) that repos may reach. A cloud's "
        "metadata service gives them the host's credentials.",
        since="2.0.0",
    )
    host_ports: Ranges = row(
        _PORTS,
        (),
        "Ports or ranges on the host itself that repos may connect to, besides DNS. The service must listen on more "
        "than loopback.",
    )
    shared_ports: Ranges = row(
        _PORTS,
        (),
        "Ports or ranges, such as `1024-32767`, that any repo may publish while they are free. A repo's `ports` stay "
        "its own.",
        since="1.1.0",
    )


@dataclass(frozen=True)
class DaemonSettings:
    """These go into files that only root can read."""

    READ_BY = "preflight gate"

    address_pools: tuple[str, ...] = row(
        several(readers.address_pool),
        (),
        "The networks from which each of a repo's Docker networks takes a /24. Every repo can use all of them.",
        shown="Docker's, less the host's routes",
        since="1.1.0",
    )
    mtu: int | None = row(
        one(values.whole_number, "int", lowest=576, highest=65535),
        None,
        "The MTU of the repos' links and of their new Docker networks",
        shown="`1500`",
        since="1.1.0",
    )
    registry_mirrors: tuple[str, ...] = row(several(readers.mirror), (), "The URLs of Docker Hub mirrors")
    insecure_registries: tuple[str, ...] = row(several(readers.registry), (), "Registries that may be used without TLS")
    proxy: Mapping[str, str] = row(
        _PROXY, {}, "The proxy for pulls and pushes, with the keys `http`, `https` and `no_proxy`", is_secret=True
    )
    build_proxy: Mapping[str, str] = row(
        _PROXY,
        {},
        "The proxy for the `RUN` steps of builds that set none of their own, with the keys `http`, `https` and "
        "`no_proxy`. Members can read it, including any password.",
        is_secret=True,
        since="1.1.0",
    )
    registry_ca: tuple[str, ...] = row(
        several(readers.certificates, split=""),
        (),
        "CAs that the repos' daemons trust besides the host's: the text of a PEM file, as the lookup `file` gives it, "
        "or a list of such texts",
        since="1.1.0",
    )
    default_shm_size: int | None = row(
        one(values.size, least_mebibytes=1, user="a container"),
        None,
        "The size of a new container's `/dev/shm`, unless it has `--shm-size`. PyTorch's data loaders need more than "
        "the default.",
        shown="`64M`",
        since="1.1.0",
    )
    default_ulimits: Mapping[str, tuple[int, int]] = row(
        one(readers.ulimits, "dict"),
        {},
        "A new container's limits, unless it has `--ulimit`, as in "
        "`{memlock: -1, stack: 64M, nofile: {soft: 1024, hard: 65536}}`",
        shown="Docker's",
        since="1.1.0",
    )
    image_store: str = row(
        one_of("auto", "classic", "containerd"),
        "auto",
        "The image store of repos that have no data yet: `classic`, `containerd`, or `auto` for Docker's choice. A "
        "repo [keeps the store](../tasks/upgrades.md#upgrade-docker) that it has data in.",
        since="1.1.0",
    )


@dataclass(frozen=True)
class NotifySettings:
    """These are in notify.json, which only root can read. A new row changes its format."""

    READ_BY = "gate"
    SINCE = "2.0.0"

    receivers: tuple[Receiver, ...] = row(
        Kind(gather_receivers, "list"),
        (),
        "Up to ten [webhooks](../tasks/monitoring.md#get-messages-in-a-chat) to post events to. Each has a `url`, and "
        "optionally `events` and a `proxy`.",
        name="notify",
        is_secret=True,
    )
    long_wait_seconds: int = row(
        one(values.duration),
        4 * 3600,
        "How long a job must wait in the queue before the event `long_wait` is sent",
        name="notify_wait_time",
        shown="`4h`",
    )
    idle_seconds: int = row(
        one(values.duration, shortest=600),
        3 * 86400,
        "How long a reserved card must be idle before the event `idle_reservation` is sent, at least `10m`",
        name="notify_idle_time",
        shown="`3d`",
    )


@dataclass(frozen=True)
class SetupSettings:
    install_docker: bool = row(
        _SWITCH,
        True,
        "Whether to install the distribution's Docker on a host that has none, provided that it is new enough",
        read_by="preflight",
    )
    allow_untested: bool = row(
        _SWITCH,
        False,
        "With `true`, a new host is set up even though SELinux is enforcing or the data root is on [an unsuitable "
        "filesystem](../tasks/hosts.md#check-the-requirements)",
        read_by="preflight gate",
        since="1.1.0",
    )
    shell_access: tuple[str, ...] = row(
        several(values.account_or_group, _once_each, split=","),
        (),
        "Accounts and groups that may [use the cards outside containers](../security.md#host-shells), as in `[ops, "
        '"@video"]`',
        read_by="preflight gate",
        since="2.0.0",
    )
    ssh_address: str | None = row(
        one(ssh_address),
        None,
        "Where members on the other hosts reach this host's sshd, for `gpugate free` and `gpugate pick`: a name or an "
        "address with an optional port, as in `gpu01.lab.example:2222`",
        shown="`ansible_host` and `ansible_port`, or the host's name",
        read_by="gate",
        since="2.0.0",
    )
    persistenced_directories: tuple[str, ...] = row(
        one(folders.socket_folders, "list"),
        # Not /tmp/nvidia-mps: the MPS server opens cards for its clients, outside any repo's fence.
        ("/run/nvidia-persistenced", "/run/nvidia-fabricmanager"),
        "Folders with sockets that CDI specs mount into containers. Every repo's daemon is given them.",
        read_by="persistenced",
        prefix="",
    )


@dataclass(frozen=True)
class Consent:
    allow_reload: bool = row(
        _SWITCH,
        False,
        "Allows a systemd reload, although it cuts a `--gpus` container of the machine's own Docker off its card",
        read_by="preflight nvidia_toolkit gate uninstall",
    )
    allow_stop: bool = row(
        _SWITCH,
        False,
        "Allows stopping running containers in order to [remove their repo](../tasks/teams.md#remove-a-team), or for "
        "[an upgrade that needs idle repos](../tasks/upgrades.md#upgrade-gpugate)",
        read_by="preflight gate",
        since="2.0.0",
    )
    accept_moved_cards: bool = row(
        _SWITCH,
        False,
        "After [cards were renumbered](../tasks/grants.md#when-cards-are-renumbered), binds each grant to the card "
        "that its name reaches now",
        read_by="grants",
    )
    purge_repos: tuple[str, ...] = row(
        several(values.repo_name),
        (),
        "Deletes the data of these repos, which must no longer be declared",
        read_by="gate",
    )
    purge: bool = row(
        _SWITCH,
        False,
        "With `playbooks/uninstall.yml`, deletes all repos' data, the ledger and the audit log",
        read_by="uninstall",
    )


@dataclass(frozen=True)
class RunSettings(Consent, SetupSettings, NotifySettings, DaemonSettings, HostSettings):
    """All that a run needs, beside the repos, to set them up or to remove them."""

    def of_repo(self, repo: Repo) -> RunSettings:
        """Return them with what the repo overrides."""
        return replace(self, stock_flags=repo.stock_flags or self.stock_flags)


@dataclass(frozen=True)
class _Nvidia:
    nvidia: str = row(
        one_of("auto", "true", "false"),
        "auto",
        "Whether gpugate [installs NVIDIA's toolkit](../tasks/hosts.md#control-nvidias-toolkit) and maintains its CDI "
        "spec: `true`, `false`, or `auto` for hosts with an NVIDIA GPU",
        name="install_nvidia_toolkit",
        read_by="preflight nvidia_toolkit cdi_specs cdi_refresh",
    )


@dataclass(frozen=True)
class ToolkitRequest(_Nvidia):
    READ_BY = "preflight nvidia_toolkit"

    version: str | None = row(
        one(readers.toolkit_version),
        None,
        "The toolkit's exact version, such as `1.20.0` or `1.20.0-1`. Without it, an installed toolkit is left as it "
        "is.",
        name="nvidia_toolkit_version",
    )
    mirror: str = row(
        one(readers.toolkit_mirror),
        readers.NVIDIAS_MIRROR,
        "The URL of the toolkit's repository, below which are `gpgkey` and `stable/`. It may not contain a password.",
        name="nvidia_toolkit_mirror",
    )
    fingerprint: str = row(
        one(readers.key_fingerprint),
        "C95B321B61E88C1809C4F759DDCAE044F796ECB0",
        "The fingerprint that the repository's signing key must have",
        name="nvidia_toolkit_key_fingerprint",
    )


@dataclass(frozen=True)
class SpecSettings(_Nvidia):
    READ_BY = "cdi_specs cdi_refresh"

    dri_kind: str = row(one(readers.cdi_kind), "rediacc.io/dri", "The CDI kind of render nodes")
    amd_kind: str = row(one(readers.cdi_kind), "rediacc.io/amd", "The CDI kind of AMD cards")


@dataclass(frozen=True)
class DriverRequest:
    READ_BY = "driver"
    SINCE = "1.1.0"

    version: str = row(
        one(readers.driver_version),
        "",
        "The driver's full version, such as `580.95.05`. A host with an NVIDIA card needs it.",
        name="driver_version",
    )
    packages: tuple[tuple[str, str], ...] = row(
        Kind(readers.packages, "list"),
        (),
        "The driver's packages, which a host with an NVIDIA card needs. Each is installed at the driver's version, "
        "unless it is written `NAME=VERSION` or is numbered another way, as kernel headers are. apt's priorities "
        "choose among builds, so a backport is taken only if you name it, have it already, or nothing else has the "
        "version.",
        name="driver_packages",
    )
    wait: int = row(
        one(values.duration, shortest=0),
        3600,
        "How long to wait for a host's jobs to end",
        name="driver_wait",
        shown="`1h`",
    )
    on_timeout: str = row(
        one_of("fail", "stop"),
        "fail",
        "What to do if jobs still run after that wait. `fail` stops nothing. `stop` gives each container its own stop "
        "signal and timeout, and later starts those with a restart policy again. The reboot ends whatever runs "
        "outside the gate.",
        name="driver_on_timeout",
    )
    allow_incompatible: bool = row(
        _SWITCH,
        False,
        "With `true`, the upgrade goes ahead even though an image in use would no longer run",
        name="driver_allow_incompatible",
    )
    cancel: bool = row(
        _SWITCH,
        False,
        "With `true`, the playbook only lifts the drain that a failed upgrade left. Pass it with `-e`.",
        name="driver_cancel",
    )


@dataclass(frozen=True)
class ReportSettings:
    READ_BY = "report"

    report_json: str | None = row(_FILE, None, "A file on the controller for the report as JSON")
    report_html: str | None = row(
        _FILE,
        None,
        "A file on the controller for the report as one web page, which has no script and loads nothing",
    )
    report_csv: str | None = row(
        _FILE,
        None,
        "A file on the controller for the [card-hours](../tasks/monitoring.md#count-card-hours) as CSV",
        since="2.0.0",
    )
    report_month: datetime | None = row(
        one(readers.month),
        None,
        "The calendar month of the card-hours, in UTC: `2027-01`, `last` or `this`. Give either a month, or a start "
        "and an end.",
        since="2.0.0",
    )
    report_since: datetime | None = row(
        one(readers.when),
        None,
        "The start of the card-hours: a time such as `2027-01-04` or `2027-01-04T09:00+01:00`, or a time ago such as "
        "`7d`",
        shown="28 days before the end",
        since="2.0.0",
    )
    report_until: datetime | None = row(
        one(readers.when),
        None,
        "The end of the card-hours, written like their start. A date means the start of that day.",
        shown="now",
        since="2.0.0",
    )


@dataclass(frozen=True)
class ImageSettings:
    """plugin_utils/report_variables.py checks those that only `_images` can read."""

    READ_BY = "images"

    images: tuple[str, ...] = row(
        several(values.text),
        (),
        "The images to check, as a list or as one text with commas. Paths are on the controller.",
        shown="required",
    )
    images_read_layers: bool = row(
        _SWITCH, False, "With `true`, the images' files are read, and not only their history"
    )
    images_repo: str | None = row(
        one(values.repo_name),
        None,
        "Takes the images from this repo's daemon on the first host. `--limit` chooses the host.",
    )
    images_json: str | None = row(
        _FILE,
        None,
        "A file for the report as JSON. It has `format` (1), `hosts`, `suitable` and `images`. Each image has `name`, "
        "`problem`, each host's answer in `verdicts`, and what `image_layers_info` returns.",
    )
    images_fail: str = row(
        one_of("true", "false", "strict"),
        "false",
        "`true` fails the run if an image is `incompatible`, an image or a host cannot be read, or there is no card "
        "to judge for. `strict` also fails it on `gpu_unused`, `unknown` and `ptx_only`.",
    )
    images_driver: object = row(
        read_elsewhere("str"),
        None,
        "Judges as if each host had this driver version. With no host in reach the driver gets a column of its own, "
        "and unread hosts do not fail the run. `-i localhost,` skips the hosts.",
    )
    images_brand: object = row(
        read_elsewhere("str"),
        None,
        "Adds a column for that driver on a card with this `Product Brand` in `nvidia-smi -q`",
    )
    images_compute_capability: object = row(
        read_elsewhere("str"), None, "Adds a column for that driver on a card with this compute capability"
    )
    images_cuda_version: object = row(
        read_elsewhere("str"), None, "The highest CUDA version that that driver supports", shown="from the tables"
    )
    images_platform: object = row(
        read_elsewhere("str"),
        None,
        "The platform to take from a multi-platform image, for all hosts",
        shown="the hosts', or `linux/amd64` if they differ",
    )
    images_tls: bool | None = row(
        _SWITCH,
        None,
        "`false` talks to registries in plain HTTP, and `true` only in HTTPS",
        shown="HTTPS, or HTTP on loopback",
    )
    images_ca_path: str | None = row(
        _FILE, None, "A PEM file with further certificate authorities for registries", shown="`/etc/docker/certs.d`"
    )


_SECTIONS = (GrantSettings, RunSettings, ToolkitRequest, SpecSettings, DriverRequest, ReportSettings, ImageSettings)
VARIABLES: Mapping[str, Row] = {name: each for section in _SECTIONS for name, each in rows_of(section).items()}


def variables_of(*parts: str) -> dict[str, Row]:
    """Return the variables that any of these parts of a playbook reads."""
    return {name: each for name, each in VARIABLES.items() if set(parts) & set(each.read_by.split())}

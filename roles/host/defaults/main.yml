---
# A variable that is commented out has no default, or one that gpugate works out on the host.
# Generated from the table of variables, as the defaults of: site

# All repos of the host. It has no default, so that a misspelling cannot revoke everything. For no repos, write `[]`.
# gpugate_repos:

# The pool, whose cards go to whichever job asks for one.
# gpugate_pool:

# What happens to a running container whose card is revoked. `report` lets it finish, and `stop` stops it.
gpugate_on_revoke: "report"

# How many seconds a container gets between its stop signal and SIGKILL when it has to give up a card, at most 120.
gpugate_revoke_grace_seconds: "30"

# The CDI names of cards to take out of service, or `all`.
gpugate_drain: []

# `cordon` keeps new jobs off an unhealthy card, and `report` leaves it in use.
gpugate_on_unhealthy: "cordon"

# The folder for the repos' workspaces and Docker data. It can be moved.
gpugate_data_root: "/srv/gpugate"

# The file in which the host's cards are recorded.
gpugate_inventory_path: "/etc/rediacc/gpu/inventory.json"

# What the gate does about an image that does not suit the driver: `off`, `warn` or `refuse`.
gpugate_cuda_check: "warn"

# `deny` keeps people's processes outside containers off the cards, and `report` only lists them.
gpugate_host_shells: "deny"

# `refuse` rejects `--gpus`, `--network host` and similar options, and `translate` maps them to what the repo has. A
# change restarts the repo's daemon: containers keep running, but attached sessions are cut.
gpugate_stock_flags: "refuse"

# With `true`, a member of exactly one repo gets `DOCKER_HOST` at login.
gpugate_default_socket: false

# The `.prom` file to which metrics are written.
# gpugate_metrics_file:

# The free space below which pulls, loads and builds are refused. By default 5% of the disk, at most `100G`.
# gpugate_disk_reserve:

# On XFS and Btrfs, image layers that several repos have are stored once.
gpugate_share_layers: true

# The addresses for the links between the host and its repos, of which each takes eight. It must not overlap a route of
# the host.
gpugate_network: "10.210.0.0/16"

# The IPv4 resolvers that the repos use. By default the host's.
# gpugate_dns:

# Link-local and metadata addresses that repos may reach. A cloud's metadata service gives them the host's credentials.
gpugate_link_local_access: []

# Ports or ranges on the host itself that repos may connect to, besides DNS. The service must listen on more than
# loopback.
gpugate_host_ports: []

# Ports or ranges, such as `1024-32767`, that any repo may publish while they are free. A repo's `ports` stay its own.
gpugate_shared_ports: []

# The networks from which each of a repo's Docker networks takes a /24. Every repo can use all of them. By default
# Docker's, less the host's routes.
# gpugate_address_pools:

# The MTU of the repos' links and of their new Docker networks. By default `1500`.
# gpugate_mtu:

# The URLs of Docker Hub mirrors.
gpugate_registry_mirrors: []

# Registries that may be used without TLS.
gpugate_insecure_registries: []

# The proxy for pulls and pushes, with the keys `http`, `https` and `no_proxy`.
# gpugate_proxy:

# The proxy for the `RUN` steps of builds that set none of their own, with the keys `http`, `https` and `no_proxy`.
# Members can read it, including any password.
# gpugate_build_proxy:

# CAs that the repos' daemons trust besides the host's: the text of a PEM file, as the lookup `file` gives it, or a list
# of such texts.
gpugate_registry_ca: []

# The size of a new container's `/dev/shm`, unless it has `--shm-size`. PyTorch's data loaders need more than the
# default. By default `64M`.
# gpugate_default_shm_size:

# A new container's limits, unless it has `--ulimit`, as in `{memlock: -1, stack: 64M, nofile: {soft: 1024, hard:
# 65536}}`. By default Docker's.
# gpugate_default_ulimits:

# The image store of repos that have no data yet: `classic`, `containerd`, or `auto` for Docker's choice. A repo keeps
# the store that it has data in.
gpugate_image_store: "auto"

# Up to ten webhooks to post events to. Each has a `url`, and optionally `events` and a `proxy`.
gpugate_notify: []

# How long a job must wait in the queue before the event `long_wait` is sent. By default `4h`.
# gpugate_notify_wait_time:

# How long a reserved card must be idle before the event `idle_reservation` is sent, at least `10m`. By default `3d`.
# gpugate_notify_idle_time:

# Whether to install the distribution's Docker on a host that has none, provided that it is new enough.
gpugate_install_docker: true

# With `true`, a new host is set up even though SELinux is enforcing or the data root is on an unsuitable filesystem.
gpugate_allow_untested: false

# Accounts and groups that may use the cards outside containers, as in `[ops, "@video"]`.
gpugate_shell_access: []

# Where members on the other hosts reach this host's sshd, for `gpugate free` and `gpugate pick`: a name or an address
# with an optional port, as in `gpu01.lab.example:2222`. By default `ansible_host` and `ansible_port`, or the host's
# name.
# gpugate_ssh_address:

# Folders with sockets that CDI specs mount into containers. Every repo's daemon is given them.
persistenced_directories: ["/run/nvidia-persistenced", "/run/nvidia-fabricmanager"]

# Allows a systemd reload, although it cuts a `--gpus` container of the machine's own Docker off its card.
gpugate_allow_reload: false

# Allows stopping running containers in order to remove their repo, or for an upgrade that needs idle repos.
gpugate_allow_stop: false

# After cards were renumbered, binds each grant to the card that its name reaches now.
gpugate_accept_moved_cards: false

# Deletes the data of these repos, which must no longer be declared.
gpugate_purge_repos: []

# Whether gpugate installs NVIDIA's toolkit and maintains its CDI spec: `true`, `false`, or `auto` for hosts with an
# NVIDIA GPU.
gpugate_install_nvidia_toolkit: "auto"

# The toolkit's exact version, such as `1.20.0` or `1.20.0-1`. Without it, an installed toolkit is left as it is.
# gpugate_nvidia_toolkit_version:

# The URL of the toolkit's repository, below which are `gpgkey` and `stable/`. It may not contain a password.
gpugate_nvidia_toolkit_mirror: "https://nvidia.github.io/libnvidia-container"

# The fingerprint that the repository's signing key must have.
gpugate_nvidia_toolkit_key_fingerprint: "C95B321B61E88C1809C4F759DDCAE044F796ECB0"

# The CDI kind of render nodes.
gpugate_dri_kind: "rediacc.io/dri"

# The CDI kind of AMD cards.
gpugate_amd_kind: "rediacc.io/amd"

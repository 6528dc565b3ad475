---
argument_specs:
  main:
    short_description: Share a host's GPUs between its repos
    description: >-
      All that site.yml does. It checks the host, brings it up to this release, publishes its GPUs, sets up its repos
      and grants the cards.
    version_added: 2.0.0
    author: gpugate contributors
    options:
      # Generated from the table of variables, for: site
      gpugate_repos:
        description: >-
          All repos of the host. It has no default, so that a misspelling cannot revoke everything. For no repos,
          write C([]).
        type: list
        elements: dict
        required: true
        options:
          name:
            description: >-
              The repo's name, of up to 24 lower-case letters, digits, dashes and underscores.
            type: str
            required: true
          ports:
            description: >-
              The host ports, TCP and UDP, that only this repo may publish: a port, a range, or a list such as
              C([8100-8199, 11434]). They may not overlap another repo's, or include a port on which something
              listens.
            type: list
            elements: str
          read_only_paths:
            description: >-
              Folders that containers may bind read-only. C("~") stands for each member's own home. A folder is
              refused if it overlaps C(/dev), C(/proc), C(/sys), C(/run), C(/etc), C(/boot), the data root, or the
              state of Docker, containerd or gpugate. Other system folders, such as C(/root), C(/usr) and C(/var/log),
              get a warning.
            type: list
            elements: str
          writable_paths:
            description: >-
              Folders that containers may bind and write to. C("~") stands for each member's own home. The others must
              be mounted C(nosuid,nodev).
            type: list
            elements: str
          users:
            description: >-
              Existing accounts that may use the repo. They are put in the group C(gpugate-NAME), which applies from
              their next login.
            type: list
            elements: str
          groups:
            description: >-
              Unix groups, local or from a directory, whose people are members too. The host follows changes with no
              run of Ansible.
            type: list
            elements: str
          acts_for_others:
            description: >-
              Members, such as the account of a JupyterHub, that may name another person in the label C(gpugate.for).
              That container's use and turns are then that person's.
            type: list
            elements: str
          limits:
            description: The most that the repo's containers may use together.
            type: dict
            options:
              memory:
                description: >-
                  The most memory that the repo may use, such as C(64G).
                type: str
              cpus:
                description: >-
                  The most CPUs that it may use, such as C(16) or C(0.5).
                type: str
              pids:
                description: >-
                  The most processes and threads that its containers may have.
                type: str
              disk:
                description: >-
                  The most disk space that it may use, such as C(2T).
                type: str
          docker_socket:
            description: >-
              With C(true), a container that binds C(/var/run/docker.sock) gets the repo's own socket, as CI runners
              and Testcontainers need.
            type: bool
            default: false
          grants:
            description: >-
              The repo's cards. Each entry is a CDI name, or a mapping with C(device) and any of C(exclusive),
              C(until), C(lent_by), C(from) and C(lend_idle). See Grant and lend cards.
            type: list
            elements: raw
          pool:
            description: The repo's share of the pool.
            type: dict
            options:
              cards:
                description: >-
                  How many of the pool's cards the repo may hold at once, as in C(pool: {cards: 2}).
                type: str
                default: "0"
              cards_per_person:
                description: >-
                  How many of the pool's cards each member may hold at once.
                type: str
          fork_of:
            description: >-
              Another repo, whose workspace is copied when this one is created. Grants, images and containers are not
              copied.
            type: str
          stock_flags:
            description: >-
              C(refuse) or C(translate). It overrides C(gpugate_stock_flags) for this repo.
            type: str
            choices: ["refuse", "translate"]
      gpugate_pool:
        description: >-
          The pool, whose cards go to whichever job asks for one.
        type: dict
        version_added: 1.1.0
        options:
          devices:
            description: >-
              The CDI names of the pool's cards.
            type: list
            elements: str
          max_time:
            description: >-
              How long a job may run before it is stopped.
            type: str
          idle_time:
            description: >-
              How long a job may leave its cards idle while another job waits for them.
            type: str
          parts:
            description: >-
              With C(true), jobs may share a card.
            type: bool
            default: false
      gpugate_on_revoke:
        description: >-
          What happens to a running container whose card is revoked. C(report) lets it finish, and C(stop) stops it.
        type: str
        choices: ["report", "stop"]
        default: "report"
      gpugate_revoke_grace_seconds:
        description: >-
          How many seconds a container gets between its stop signal and SIGKILL when it has to give up a card, at most
          120.
        type: str
        default: "30"
      gpugate_drain:
        description: >-
          The CDI names of cards to take out of service, or C(all).
        type: list
        elements: str
        version_added: 1.1.0
      gpugate_on_unhealthy:
        description: >-
          C(cordon) keeps new jobs off an unhealthy card, and C(report) leaves it in use.
        type: str
        choices: ["report", "cordon"]
        default: "cordon"
        version_added: 1.1.0
      gpugate_data_root:
        description: >-
          The folder for the repos' workspaces and Docker data. It can be moved.
        type: str
        default: "/srv/gpugate"
      gpugate_inventory_path:
        description: >-
          The file in which the host's cards are recorded.
        type: str
        default: "/etc/rediacc/gpu/inventory.json"
      gpugate_cuda_check:
        description: >-
          What the gate does about an image that does not suit the driver: C(off), C(warn) or C(refuse).
        type: str
        choices: ["off", "warn", "refuse"]
        default: "warn"
      gpugate_host_shells:
        description: >-
          C(deny) keeps people's processes outside containers off the cards, and C(report) only lists them.
        type: str
        choices: ["report", "deny"]
        default: "deny"
        version_added: 1.1.0
      gpugate_stock_flags:
        description: >-
          C(refuse) rejects C(--gpus), C(--network host) and similar options, and C(translate) maps them to what the
          repo has. A change restarts the repo's daemon: containers keep running, but attached sessions are cut.
        type: str
        choices: ["refuse", "translate"]
        default: "refuse"
        version_added: 1.1.0
      gpugate_default_socket:
        description: >-
          With C(true), a member of exactly one repo gets C(DOCKER_HOST) at login.
        type: bool
        default: false
        version_added: 1.1.0
      gpugate_metrics_file:
        description: >-
          The C(.prom) file to which metrics are written.
        type: str
      gpugate_disk_reserve:
        description: >-
          The free space below which pulls, loads and builds are refused. By default 5% of the disk, at most C(100G).
        type: str
        version_added: 2.0.0
      gpugate_share_layers:
        description: >-
          On XFS and Btrfs, image layers that several repos have are stored once.
        type: bool
        default: true
        version_added: 2.0.0
      gpugate_network:
        description: >-
          The addresses for the links between the host and its repos, of which each takes eight. It must not overlap a
          route of the host.
        type: str
        default: "10.210.0.0/16"
      gpugate_dns:
        description: >-
          The IPv4 resolvers that the repos use. By default the host's.
        type: list
        elements: str
      gpugate_link_local_access:
        description: >-
          Link-local and metadata addresses that repos may reach. A cloud's metadata service gives them the host's
          credentials.
        type: list
        elements: str
        version_added: 2.0.0
      gpugate_host_ports:
        description: >-
          Ports or ranges on the host itself that repos may connect to, besides DNS. The service must listen on more
          than loopback.
        type: list
        elements: str
      gpugate_shared_ports:
        description: >-
          Ports or ranges, such as C(1024-32767), that any repo may publish while they are free. A repo's C(ports)
          stay its own.
        type: list
        elements: str
        version_added: 1.1.0
      gpugate_address_pools:
        description: >-
          The networks from which each of a repo's Docker networks takes a /24. Every repo can use all of them. By
          default Docker's, less the host's routes.
        type: list
        elements: str
        version_added: 1.1.0
      gpugate_mtu:
        description: >-
          The MTU of the repos' links and of their new Docker networks. By default C(1500).
        type: int
        version_added: 1.1.0
      gpugate_registry_mirrors:
        description: >-
          The URLs of Docker Hub mirrors.
        type: list
        elements: str
      gpugate_insecure_registries:
        description: >-
          Registries that may be used without TLS.
        type: list
        elements: str
      gpugate_proxy:
        description: >-
          The proxy for pulls and pushes, with the keys C(http), C(https) and C(no_proxy).
        type: dict
      gpugate_build_proxy:
        description: >-
          The proxy for the C(RUN) steps of builds that set none of their own, with the keys C(http), C(https) and
          C(no_proxy). Members can read it, including any password.
        type: dict
        version_added: 1.1.0
      gpugate_registry_ca:
        description: >-
          CAs that the repos' daemons trust besides the host's: the text of a PEM file, as the lookup C(file) gives
          it, or a list of such texts.
        type: list
        elements: str
        version_added: 1.1.0
      gpugate_default_shm_size:
        description: >-
          The size of a new container's C(/dev/shm), unless it has C(--shm-size). PyTorch's data loaders need more
          than the default. By default C(64M).
        type: str
        version_added: 1.1.0
      gpugate_default_ulimits:
        description: >-
          A new container's limits, unless it has C(--ulimit), as in C({memlock: -1, stack: 64M, nofile: {soft: 1024,
          hard: 65536}}). By default Docker's.
        type: dict
        version_added: 1.1.0
      gpugate_image_store:
        description: >-
          The image store of repos that have no data yet: C(classic), C(containerd), or C(auto) for Docker's choice. A
          repo keeps the store that it has data in.
        type: str
        choices: ["auto", "classic", "containerd"]
        default: "auto"
        version_added: 1.1.0
      gpugate_notify:
        description: >-
          Up to ten webhooks to post events to. Each has a C(url), and optionally C(events) and a C(proxy).
        type: list
        elements: dict
        version_added: 2.0.0
      gpugate_notify_wait_time:
        description: >-
          How long a job must wait in the queue before the event C(long_wait) is sent. By default C(4h).
        type: str
        version_added: 2.0.0
      gpugate_notify_idle_time:
        description: >-
          How long a reserved card must be idle before the event C(idle_reservation) is sent, at least C(10m). By
          default C(3d).
        type: str
        version_added: 2.0.0
      gpugate_install_docker:
        description: >-
          Whether to install the distribution's Docker on a host that has none, provided that it is new enough.
        type: bool
        default: true
      gpugate_allow_untested:
        description: >-
          With C(true), a new host is set up even though SELinux is enforcing or the data root is on an unsuitable
          filesystem.
        type: bool
        default: false
        version_added: 1.1.0
      gpugate_shell_access:
        description: >-
          Accounts and groups that may use the cards outside containers, as in C([ops, "@video"]).
        type: list
        elements: str
        version_added: 2.0.0
      gpugate_ssh_address:
        description: >-
          Where members on the other hosts reach this host's sshd, for C(gpugate free) and C(gpugate pick): a name or
          an address with an optional port, as in C(gpu01.lab.example:2222). By default C(ansible_host) and
          C(ansible_port), or the host's name.
        type: str
        version_added: 2.0.0
      persistenced_directories:
        description: >-
          Folders with sockets that CDI specs mount into containers. Every repo's daemon is given them.
        type: list
        elements: str
        default: ["/run/nvidia-persistenced", "/run/nvidia-fabricmanager"]
      gpugate_allow_reload:
        description: >-
          Allows a systemd reload, although it cuts a C(--gpus) container of the machine's own Docker off its card.
        type: bool
        default: false
      gpugate_allow_stop:
        description: >-
          Allows stopping running containers in order to remove their repo, or for an upgrade that needs idle repos.
        type: bool
        default: false
        version_added: 2.0.0
      gpugate_accept_moved_cards:
        description: >-
          After cards were renumbered, binds each grant to the card that its name reaches now.
        type: bool
        default: false
      gpugate_purge_repos:
        description: >-
          Deletes the data of these repos, which must no longer be declared.
        type: list
        elements: str
      gpugate_install_nvidia_toolkit:
        description: >-
          Whether gpugate installs NVIDIA's toolkit and maintains its CDI spec: C(true), C(false), or C(auto) for
          hosts with an NVIDIA GPU.
        type: str
        choices: ["auto", "true", "false"]
        default: "auto"
      gpugate_nvidia_toolkit_version:
        description: >-
          The toolkit's exact version, such as C(1.20.0) or C(1.20.0-1). Without it, an installed toolkit is left as
          it is.
        type: str
      gpugate_nvidia_toolkit_mirror:
        description: >-
          The URL of the toolkit's repository, below which are C(gpgkey) and C(stable/). It may not contain a
          password.
        type: str
        default: "https://nvidia.github.io/libnvidia-container"
      gpugate_nvidia_toolkit_key_fingerprint:
        description: >-
          The fingerprint that the repository's signing key must have.
        type: str
        default: "C95B321B61E88C1809C4F759DDCAE044F796ECB0"
      gpugate_dri_kind:
        description: >-
          The CDI kind of render nodes.
        type: str
        default: "rediacc.io/dri"
      gpugate_amd_kind:
        description: >-
          The CDI kind of AMD cards.
        type: str
        default: "rediacc.io/amd"
    examples: |
      - name: Share a host's GPUs between its repos
        ansible.builtin.include_role:
          name: gpugate.host.host
        vars:
          gpugate_repos:
            - name: gpu-a
              grants: [nvidia.com/gpu=0]

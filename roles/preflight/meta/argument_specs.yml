---
argument_specs:
  main:
    short_description: Check the declaration and the host, and install what is missing
    description: >-
      Fails on a bad declaration or an unfit host before anything changes. Then installs Docker, nftables, iptables,
      iproute2 and PyYAML where they are missing. A host that has them needs no network.
    author: gpugate contributors
    options:
      # Generated from the table of variables, for: preflight
      gpugate_repos:
        description: >-
          All repos of the host. It has no default, so that a misspelling cannot revoke everything. For no repos,
          write C([]).
        type: list
        elements: dict
        required: true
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
        default: "warn"
      gpugate_host_shells:
        description: >-
          C(deny) keeps people's processes outside containers off the cards, and C(report) only lists them.
        type: str
        default: "deny"
        version_added: 1.1.0
      gpugate_stock_flags:
        description: >-
          C(refuse) rejects C(--gpus), C(--network host) and similar options, and C(translate) maps them to what the
          repo has. A change restarts the repo's daemon: containers keep running, but attached sessions are cut.
        type: str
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
        default: "auto"
        version_added: 1.1.0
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
      gpugate_install_nvidia_toolkit:
        description: >-
          Whether gpugate installs NVIDIA's toolkit and maintains its CDI spec: C(true), C(false), or C(auto) for
          hosts with an NVIDIA GPU.
        type: str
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
    examples: |
      - name: Check the declaration and the host, and install what is missing
        ansible.builtin.include_role:
          name: gpugate.host.preflight
        vars:
          gpugate_repos:
            - name: gpu-a
              grants: [nvidia.com/gpu=0]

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
          Every repo of the host. It has no default, so that a slip cannot revoke everything. For no repos, write
          C([]).
        type: list
        elements: dict
        required: true
      gpugate_pool:
        description: >-
          The C(devices) that repos take by themselves, with an optional C(max_time) and C(idle_time).
        type: dict
        version_added: 1.1.0
      gpugate_on_revoke:
        description: >-
          C(report) or C(stop) the containers that still hold a revoked device.
        type: str
        default: "report"
      gpugate_revoke_grace_seconds:
        description: >-
          From SIGTERM to SIGKILL, up to 120 seconds.
        type: str
        default: "30"
      gpugate_drain:
        description: >-
          CDI names, or C(all), to drain.
        type: list
        elements: str
        version_added: 1.1.0
      gpugate_on_unhealthy:
        description: >-
          C(cordon) a sick card, or only C(report) it.
        type: str
        default: "cordon"
        version_added: 1.1.0
      gpugate_data_root:
        description: >-
          Workspaces and Docker data. It can be moved.
        type: str
        default: "/srv/gpugate"
      gpugate_inventory_path:
        description: >-
          Where the host's cards are recorded.
        type: str
        default: "/etc/rediacc/gpu/inventory.json"
      gpugate_cuda_check:
        description: >-
          C(off), C(warn) or C(refuse) an image that does not suit the driver.
        type: str
        default: "warn"
      gpugate_host_shells:
        description: >-
          C(deny) people's own processes the cards, or only C(report) those that use one.
        type: str
        default: "deny"
        version_added: 1.1.0
      gpugate_stock_flags:
        description: >-
          C(refuse) C(--gpus), C(--network host) and the like, or C(translate) them into what the repo has. A change
          restarts the repo's daemon: containers keep running, but attached sessions are cut.
        type: str
        default: "refuse"
        version_added: 1.1.0
      gpugate_default_socket:
        description: >-
          A member of exactly one repo gets C(DOCKER_HOST) at login.
        type: bool
        default: false
        version_added: 1.1.0
      gpugate_metrics_file:
        description: >-
          A C(.prom) file for Prometheus.
        type: str
      gpugate_disk_reserve:
        description: >-
          The free space below which pulls, loads and builds are refused. By default 5% of the disk, at most C(100G).
        type: str
        version_added: 2.0.0
      gpugate_network:
        description: >-
          Each repo's link takes eight addresses. It must not overlap a route of the host.
        type: str
        default: "10.210.0.0/16"
      gpugate_dns:
        description: >-
          IPv4 resolvers for the repos. By default the host's.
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
          than loopback. A container finds it at C(host-gateway) too.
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
          Networks from which each of a repo's Docker networks takes a /24. Every repo has all of them to itself. By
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
          URLs of Docker Hub mirrors.
        type: list
        elements: str
      gpugate_insecure_registries:
        description: >-
          Registries that may be used without TLS.
        type: list
        elements: str
      gpugate_proxy:
        description: >-
          C(http), C(https) and C(no_proxy), for the daemons' pulls and pushes.
        type: dict
      gpugate_build_proxy:
        description: >-
          C(http), C(https) and C(no_proxy), for the C(RUN) steps of builds that set no proxy of their own. Members
          can read it, password and all.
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
          A new container's C(/dev/shm), unless it has C(--shm-size). PyTorch's data loaders need more. By default
          C(64M).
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
          C(classic) or C(containerd), for repos that have no data yet. C(auto) leaves it to Docker. A repo keeps the
          store that it has data in.
        type: str
        default: "auto"
        version_added: 1.1.0
      gpugate_notify:
        description: >-
          Up to ten webhooks to tell when something needs you. Each has a C(url), and optionally C(events) and a
          C(proxy).
        type: list
        elements: dict
        version_added: 2.0.0
      gpugate_notify_wait_time:
        description: >-
          A wait in the queue is long after this. By default C(4h).
        type: str
        version_added: 2.0.0
      gpugate_notify_idle_time:
        description: >-
          A reservation is told of once it has sat idle for this long, which is at least C(10m). By default C(3d).
        type: str
        version_added: 2.0.0
      gpugate_install_docker:
        description: >-
          Install the distribution's Docker where there is none, if it is new enough.
        type: bool
        default: true
      gpugate_allow_untested:
        description: >-
          Set up a new host although SELinux is enforcing, or the data root is on a filesystem that is unfit.
        type: bool
        default: false
        version_added: 1.1.0
      gpugate_shell_access:
        description: >-
          Accounts and groups whose shells keep the cards, as in C([ops, "@video"]).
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
          Folders with sockets that CDI specs mount, shown to every repo's daemon.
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
          Allows stopping running containers to remove their repo, or for the step from release 1 to release 2.
        type: bool
        default: false
        version_added: 2.0.0
      gpugate_accept_moved_cards:
        description: >-
          Binds moved grants to the cards that their names reach now.
        type: bool
        default: false
      gpugate_purge_repos:
        description: >-
          Deletes the data of these repos, which are no longer declared.
        type: list
        elements: str
      gpugate_install_nvidia_toolkit:
        description: >-
          C(auto), C(true) or C(false): whether gpugate looks after NVIDIA's toolkit and spec. C(auto) does where
          there is an NVIDIA GPU.
        type: str
        default: "auto"
      gpugate_nvidia_toolkit_version:
        description: >-
          The exact version, such as C(1.20.0) or C(1.20.0-1). Without it, an installed toolkit is left as it is.
        type: str
      gpugate_nvidia_toolkit_mirror:
        description: >-
          Where C(gpgkey) and C(stable/) lie. It may hold no password.
        type: str
        default: "https://nvidia.github.io/libnvidia-container"
      gpugate_nvidia_toolkit_key_fingerprint:
        description: >-
          The one key that is trusted.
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

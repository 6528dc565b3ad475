---
argument_specs:
  main:
    short_description: Give each repo a workspace, a Docker daemon and a gate
    description: >-
      Ships the gate and the warden, and reconciles all repos in one call. A repo that is no longer listed is stopped
      and keeps its data. It needs the packages that the role preflight installs.
    author: gpugate contributors
    options:
      gpugate_repos:
        description: >-
          Every repo of the host, as a list. Each has a C(name), and may have the other keys that
          M(gpugate.host.repos) lists. There is no default, so that a slip cannot revoke everything.
        type: raw
        required: true
      gpugate_data_root:
        description: The folder for the repos' workspaces and Docker data. By default V(/srv/gpugate).
        type: str
      gpugate_inventory_path:
        description: Where the inventory is recorded. By default V(/etc/rediacc/gpu/inventory.json).
        type: str
      gpugate_cuda_check:
        description: >-
          What to do about an image that does not suit the driver, V(off), V(warn) or V(refuse). By default V(warn).
        type: raw
      gpugate_host_shells:
        description: V(deny) keeps members' own processes from opening a card. By default V(report).
        type: raw
        version_added: 1.1.0
      gpugate_network:
        description: The network from which each repo's link gets eight addresses. By default V(10.210.0.0/16).
        type: str
      gpugate_dns:
        description: A list of the repos' resolvers. By default they follow the host's.
        type: raw
      gpugate_host_ports:
        description: A list of the ports on the host itself that repos may connect to, besides DNS.
        type: raw
      gpugate_shared_ports:
        description: The ports, or ranges, that any repo may publish while they are free.
        type: raw
        version_added: 1.1.0
      gpugate_stock_flags:
        description: What the gates do with C(--gpus) and the like, V(refuse) or V(translate). By default V(refuse).
        type: raw
        version_added: 1.1.0
      gpugate_registry_mirrors:
        description: A list of the URLs of Docker Hub mirrors.
        type: raw
      gpugate_insecure_registries:
        description: A list of the registries that may be used without TLS.
        type: raw
      gpugate_address_pools:
        description: A list of the networks from which each repo's Docker networks take a /24.
        type: raw
      gpugate_mtu:
        description: The MTU of the repos' links and Docker networks.
        type: raw
      gpugate_image_store:
        description: The image store of repos that have no data yet. V(classic), V(containerd), or by default V(auto).
        type: raw
      gpugate_proxy:
        description: The daemons' proxies, under the keys C(http), C(https) and C(no_proxy).
        type: dict
      gpugate_build_proxy:
        description: The proxies that the steps of builds get, under the same keys.
        type: dict
        version_added: 1.1.0
      gpugate_registry_ca:
        description: The PEM text of the CAs that the daemons trust besides the host's, or a list of such texts.
        type: raw
        version_added: 1.1.0
      gpugate_default_shm_size:
        description: The size of a container's C(/dev/shm) unless it asks for another. By default Docker's 64M.
        type: raw
        version_added: 1.1.0
      gpugate_default_ulimits:
        description: A container's ulimits unless it asks for others, as a mapping from their names.
        type: raw
        version_added: 1.1.0
      gpugate_default_socket:
        description: Whether an account that is in exactly one repo gets C(DOCKER_HOST) at login. By default V(false).
        type: raw
        version_added: 1.1.0
      gpugate_metrics_file:
        description: A file ending in C(.prom) to which Prometheus metrics are written every minute.
        type: str
      gpugate_purge_repos:
        description: A list of removed repos whose data is to be deleted.
        type: raw
      gpugate_allow_untested:
        description: Set up a new host although SELinux is enforcing or the data root's filesystem is unfit.
        type: bool
        version_added: 1.1.0
      gpugate_allow_reload:
        description: Reload systemd even when that cuts a C(--gpus) container off its card. By default V(false).
        type: bool
    examples: |
      - name: Give each repo a workspace, a Docker daemon and a gate
        ansible.builtin.include_role:
          name: gpugate.host.gate
        vars:
          gpugate_repos:
            - name: gpu-a
              grants: [nvidia.com/gpu=0]
  uninstall:
    short_description: Stop every repo and remove gpugate
    description: >-
      Removes gpugate's units, rules, sockets and programs, and keeps the repos' data unless told to purge.
    author: gpugate contributors
    options:
      gpugate_purge:
        description: Also delete every repo's data, the grant store and the audit log. By default V(false).
        type: bool
      gpugate_data_root:
        description: The folder for the repos' workspaces and Docker data. By default V(/srv/gpugate).
        type: str
      gpugate_inventory_path:
        description: Where the inventory is recorded. By default V(/etc/rediacc/gpu/inventory.json).
        type: str
      gpugate_allow_reload:
        description: Reload systemd even when that cuts a C(--gpus) container off its card. By default V(false).
        type: bool
    examples: |
      - name: Stop every repo and remove gpugate
        ansible.builtin.include_role:
          name: gpugate.host.gate
          tasks_from: uninstall

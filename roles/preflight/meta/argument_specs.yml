---
argument_specs:
  main:
    short_description: Check the declaration and the host, and install what is missing
    description: >-
      Fails on a bad declaration or an unfit host before anything changes. Then installs Docker, nftables, iptables,
      iproute2 and PyYAML where they are missing. A host that has them needs no network.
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
      gpugate_network:
        description: The network from which each repo's link gets eight addresses. By default V(10.210.0.0/16).
        type: str
      gpugate_inventory_path:
        description: Where the inventory is recorded. By default V(/etc/rediacc/gpu/inventory.json).
        type: str
      gpugate_metrics_file:
        description: A file ending in C(.prom) for Prometheus metrics. By default none is written.
        type: str
      gpugate_install_docker:
        description: Install the distribution's Docker where there is none and it is new enough. By default V(true).
        type: bool
      gpugate_allow_untested:
        description: Set up a new host although SELinux is enforcing or the data root's filesystem is unfit.
        type: bool
        version_added: 1.1.0
      gpugate_allow_reload:
        description: Reload systemd even when that cuts a C(--gpus) container off its card. By default V(false).
        type: bool
      gpugate_install_nvidia_toolkit:
        description: With the next two, decides C(preflight_result.nvidia_toolkit_settled). See the role nvidia_toolkit.
        type: raw
      gpugate_nvidia_toolkit_version:
        description: The toolkit's exact version.
        type: raw
      gpugate_nvidia_toolkit_mirror:
        description: The address of the toolkit's repository.
        type: raw
    examples: |
      - name: Check the declaration and the host, and install what is missing
        ansible.builtin.include_role:
          name: gpugate.host.preflight
        vars:
          gpugate_repos:
            - name: gpu-a
              grants: [nvidia.com/gpu=0]

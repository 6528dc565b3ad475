---
- name: Ship the gate and the agent
  gpugate.host.program:
    name: "{{ item }}"
  loop: [gate, agent]

- name: Set up the repos
  gpugate.host.repos:
    repos: "{{ gpugate_repos }}"
    data_root: "{{ gpugate_data_root | default(omit) }}"
    inventory_path: "{{ gpugate_inventory_path | default(omit) }}"
    cuda_check: "{{ gpugate_cuda_check | default(omit) }}"
    host_shells: "{{ gpugate_host_shells | default(omit) }}"
    network: "{{ gpugate_network | default(omit) }}"
    dns: "{{ gpugate_dns | default(omit) }}"
    host_ports: "{{ gpugate_host_ports | default(omit) }}"
    shared_ports: "{{ gpugate_shared_ports | default(omit) }}"
    stock_flags: "{{ gpugate_stock_flags | default(omit) }}"
    registry_mirrors: "{{ gpugate_registry_mirrors | default(omit) }}"
    insecure_registries: "{{ gpugate_insecure_registries | default(omit) }}"
    address_pools: "{{ gpugate_address_pools | default(omit) }}"
    mtu: "{{ gpugate_mtu | default(omit) }}"
    image_store: "{{ gpugate_image_store | default(omit) }}"
    proxy: "{{ gpugate_proxy | default(omit) }}"
    build_proxy: "{{ gpugate_build_proxy | default(omit) }}"
    registry_ca: "{{ gpugate_registry_ca | default(omit) }}"
    default_shm_size: "{{ gpugate_default_shm_size | default(omit) }}"
    default_ulimits: "{{ gpugate_default_ulimits | default(omit) }}"
    default_socket: "{{ gpugate_default_socket | default(omit) }}"
    metrics_file: "{{ gpugate_metrics_file | default(omit) }}"
    purge_repos: "{{ gpugate_purge_repos | default(omit) }}"
    allow_untested: "{{ gpugate_allow_untested | default(omit) }}"
    allow_reload: "{{ gpugate_allow_reload | default(omit) }}"
  register: gate_result

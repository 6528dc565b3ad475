---
- name: Stop the repos and remove gpugate
  gpugate.host.repos:
    state: absent
    data_root: "{{ gpugate_data_root | default(omit) }}"
    inventory_path: "{{ gpugate_inventory_path | default(omit) }}"
    purge: "{{ gpugate_purge | default(omit) }}"
    allow_reload: "{{ gpugate_allow_reload | default(omit) }}"

---
- name: Share each host's GPUs between its repos
  hosts: gpu_hosts
  become: true
  gather_facts: false
  pre_tasks:
    - name: Check the declaration
      gpugate.host.validate:
        conflicts: false
        playbook: site

  roles:
    - gpugate.host.preflight
    - gpugate.host.nvidia_toolkit
    - gpugate.host.cdi_specs
    - gpugate.host.cdi_refresh

  tasks:
    - name: Record the inventory
      gpugate.host.gpu_inventory:
        path: "{{ gpugate_inventory_path | default(omit) }}"

    - name: Share NVIDIA's sockets
      ansible.builtin.import_role:
        name: gpugate.host.persistenced

    # Before the grants: a removed repo must stop before its card can be handed over.
    - name: Set up the repos
      ansible.builtin.import_role:
        name: gpugate.host.gate

    - name: Grant the devices
      ansible.builtin.import_role:
        name: gpugate.host.grants

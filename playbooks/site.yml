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
    - role: gpugate.host.nvidia_toolkit
      when: not preflight_result.nvidia_toolkit_settled

  tasks:
    - name: Ship the program that refreshes the specs at boot
      gpugate.host.program:
        name: refresher

    # The roles cdi_specs and cdi_refresh and the module gpu_inventory, at the cost of one call.
    - name: Publish the GPUs as CDI specs, keep those fresh, and record the inventory
      gpugate.host.hardware:
        nvidia: "{{ gpugate_install_nvidia_toolkit | default(omit) }}"
        dri_kind: "{{ gpugate_dri_kind | default(omit) }}"
        amd_kind: "{{ gpugate_amd_kind | default(omit) }}"
        inventory_path: "{{ gpugate_inventory_path | default(omit) }}"
      register: hardware_result

    - name: Tell the grants whether specs are pending, as the role cdi_specs does
      ansible.builtin.set_fact:
        cdi_specs_result: "{{ hardware_result.specs }}"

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
      vars:
        grants_repos_revision: "{{ gate_result.revision | default(none) }}"

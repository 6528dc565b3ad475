---
# `host_steps` lists the steps to take, by their tags.
- name: Check the declaration
  gpugate.host.validate:
    conflicts: false
    playbook: site

- name: Check the host
  ansible.builtin.import_role:
    name: gpugate.host.preflight
    tasks_from: check

- name: Prepare a host that lacks a package or runs another release
  ansible.builtin.include_tasks: prepare.yml
  when: >-
    preflight_result.packages | length > 0
    or not preflight_result.nvidia_toolkit_settled
    or preflight_result.release.other is not none

# The list of folders is the work of the role persistenced.
- name: Ship the programs that the host lacks, and the list of folders with NVIDIA's sockets
  ansible.builtin.include_tasks: ship.yml
  loop: "{{ query('gpugate.host.shipment', *host_shipment, folders=_folders, on_host=_on_host) }}"
  vars:
    # Ansible works a loop out even where no step is chosen.
    _on_host: "{{ preflight_result.release.files | default({}) }}"
    _folders: "{{ lookup('gpugate.host.variables', 'persistenced').persistenced_directories }}"
  loop_control:
    loop_var: host_file
    label: "{{ host_file.src | basename }}"

# The roles cdi_specs, cdi_refresh, gate and grants and the module gpu_inventory, at the cost of one call.
- name: Publish the GPUs, set up the repos, and grant the devices
  gpugate.host.converge:
    steps: "{{ host_chosen_changes }}"
    variables: "{{ lookup('gpugate.host.variables', 'cdi_specs', 'cdi_refresh', 'gate', 'grants') }}"
    fleet: "{{ lookup('gpugate.host.fleet') }}"
    secrets: "{{ lookup('gpugate.host.variables', 'gate', secrets=true) }}"
  when: host_chosen_changes | length > 0

---
- name: Check the declaration
  gpugate.host.validate:
    conflicts: false
    playbook: site
  when: host_declaration is undefined

- name: Check the host
  ansible.builtin.import_role:
    name: gpugate.host.preflight

- name: Install NVIDIA's toolkit
  ansible.builtin.import_role:
    name: gpugate.host.nvidia_toolkit
  when: not preflight_result.nvidia_toolkit_settled

# After the packages, whose download may fail, since the repos are closed from here until they are set up.
- name: Leave release 1.x
  ansible.builtin.include_tasks: migrate.yml
  vars:
    host_may_stop: "{{ lookup('gpugate.host.variables', 'gate').allow_stop }}"
  when: preflight_result.release.needs_migration

- name: Ship the programs that the host lacks
  ansible.builtin.include_tasks: ship.yml
  loop: "{{ query('gpugate.host.shipment', 'gate', 'agent', 'refresher', on_host=preflight_result.release.files) }}"
  loop_control:
    loop_var: host_file
    label: "{{ host_file.src | basename }}"

- name: Share NVIDIA's sockets
  ansible.builtin.import_role:
    name: gpugate.host.persistenced
    tasks_from: list
  vars:
    persistenced_on_host: "{{ preflight_result.release.files }}"

# The roles cdi_specs, cdi_refresh, gate and grants and the module gpu_inventory, at the cost of one call.
- name: Publish the GPUs, set up the repos, and grant the devices
  gpugate.host.converge:
    variables: "{{ lookup('gpugate.host.variables', 'cdi_specs', 'cdi_refresh', 'gate', 'grants') }}"
    fleet: "{{ lookup('gpugate.host.fleet') }}"
    secrets: "{{ lookup('gpugate.host.variables', 'gate', secrets=true) }}"

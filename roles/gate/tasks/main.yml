---
- name: Make sure that the host runs this release
  ansible.builtin.import_role:
    name: gpugate.host.host
    tasks_from: current
    defaults_from: none

- name: Ship the gate and the agent
  ansible.builtin.include_role:
    name: gpugate.host.host
    tasks_from: ship
    defaults_from: none
  loop: "{{ query('gpugate.host.shipment', 'gate', 'agent', on_host=host_found.release.files) }}"
  loop_control:
    loop_var: host_file
    label: "{{ host_file.src | basename }}"

- name: Set up the repos
  gpugate.host.repos:
    variables: "{{ lookup('gpugate.host.variables', 'gate') }}"
    fleet: "{{ lookup('gpugate.host.fleet') }}"
    secrets: "{{ lookup('gpugate.host.variables', 'gate', secrets=true) }}"
  register: gate_result

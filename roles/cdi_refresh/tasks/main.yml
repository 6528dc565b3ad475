---
- name: Make sure that the host runs this release
  ansible.builtin.import_role:
    name: gpugate.host.host
    tasks_from: current
    defaults_from: none

- name: Ship the program that refreshes the specs at boot
  ansible.builtin.include_role:
    name: gpugate.host.host
    tasks_from: ship
    defaults_from: none
  loop: "{{ query('gpugate.host.shipment', 'refresher', on_host=host_found.release.files) }}"
  loop_control:
    loop_var: host_file
    label: "{{ host_file.src | basename }}"

- name: Refresh the specs at boot and after driver upgrades
  gpugate.host.cdi_refresh:
    variables: "{{ lookup('gpugate.host.variables', 'cdi_refresh') }}"

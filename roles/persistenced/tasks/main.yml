---
- name: Make sure that the host runs this release
  ansible.builtin.import_role:
    name: gpugate.host.host
    tasks_from: current
    defaults_from: none

- name: List the folders that the warden shows to every repo's daemon
  ansible.builtin.include_role:
    name: gpugate.host.host
    tasks_from: ship
    defaults_from: none
  loop: "{{ query('gpugate.host.shipment', 'shared-directories', folders=_folders, on_host=host_found.release.files) }}"
  vars:
    _folders: "{{ lookup('gpugate.host.variables', 'persistenced').persistenced_directories }}"
  loop_control:
    loop_var: host_file
    label: "{{ host_file.src | basename }}"

---
- name: Make sure that the host runs this release
  ansible.builtin.import_role:
    name: gpugate.host.host
    tasks_from: current
    defaults_from: none

- name: Share the folders
  ansible.builtin.import_tasks: list.yml
  vars:
    persistenced_on_host: "{{ host_found.release.files }}"

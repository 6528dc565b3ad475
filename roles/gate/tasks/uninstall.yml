---
- name: Convert what release 1.x stored, and stop its containers as any uninstall does
  ansible.builtin.import_role:
    name: gpugate.host.host
    tasks_from: migrate
    defaults_from: none
  vars:
    host_may_stop: true

- name: Stop the repos and remove gpugate
  gpugate.host.repos:
    state: absent
    variables: "{{ lookup('gpugate.host.variables', 'uninstall') }}"

---
- name: Make sure that the host runs this release
  ansible.builtin.import_role:
    name: gpugate.host.host
    tasks_from: current
    defaults_from: none

- name: Reconcile the grants, where another run has brought the host up to date meanwhile
  ansible.builtin.import_tasks: reconcile.yml
  when: host_found.release.other is none

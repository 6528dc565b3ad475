---
# `host_may_stop` is the operator's consent to stop running containers.
- name: Take a host out of release 1.x
  gpugate.host.release:
    migrate: true
    allow_stop: "{{ host_may_stop }}"
    allow_reload: "{{ lookup('gpugate.host.variables', 'uninstall').allow_reload }}"
  register: host_migration

- name: Show the steps
  ansible.builtin.debug:
    msg: "{{ host_migration.actions }}"
  when: host_migration.release.needs_migration

- name: End the preview, since the rest needs the converted files
  ansible.builtin.meta: end_host
  when: ansible_check_mode and host_migration.release.needs_migration

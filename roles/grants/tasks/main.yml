---
# The module itself finds out which release the host runs, so a current host costs one call.
- name: Reconcile the grants, on a host of this release
  ansible.builtin.import_tasks: reconcile.yml
  vars:
    grants_may_upgrade: true

- name: Bring the host up to date, and its grants with it
  ansible.builtin.include_tasks: upgrade.yml
  when: grants_result.other_release is defined

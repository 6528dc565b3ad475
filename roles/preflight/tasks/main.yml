---
- name: Check the host
  ansible.builtin.import_tasks: check.yml

- name: Install what the host lacks
  ansible.builtin.include_tasks: packages.yml
  when: preflight_result.packages | length > 0

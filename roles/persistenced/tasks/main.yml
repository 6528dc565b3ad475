---
- name: Check the folders
  ansible.builtin.assert:
    that: persistenced_directories | reject('match', '(/[A-Za-z0-9_][A-Za-z0-9_.-]*){2,}\Z') | list | length == 0
    fail_msg: >-
      persistenced_directories must list absolute paths, at least two levels deep, made of letters, digits and _ . -
    quiet: true

- name: Create the config folder
  ansible.builtin.file:
    path: /etc/gpugate
    state: directory
    owner: root
    group: root
    mode: "0755"

- name: List the folders that the warden shows to every repo's daemon
  ansible.builtin.copy:
    dest: /etc/gpugate/shared-directories
    content: |
      # Written by gpugate.host. The next run undoes any edit.
      {% for folder in persistenced_directories %}
      {{ folder }}
      {% endfor %}
    owner: root
    group: root
    mode: "0644"

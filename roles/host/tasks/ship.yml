---
# `host_file` is one of those that the lookup `shipment` returns.
- name: Make the folder {{ host_file.folder }}
  ansible.builtin.file:
    path: "{{ host_file.folder }}"
    state: directory
    owner: root
    group: root
    mode: "0755"

- name: Ship {{ host_file.src | basename }}
  ansible.builtin.copy:
    src: "{{ host_file.src }}"
    dest: "{{ host_file.folder }}/"
    owner: root
    group: root
    mode: "0644"

---
- name: Set up the GPU hosts
  ansible.builtin.import_playbook: gpugate.host.site

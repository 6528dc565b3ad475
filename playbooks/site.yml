---
- name: Share each host's GPUs between its repos
  hosts: gpu_hosts
  become: true
  gather_facts: false
  roles:
    - gpugate.host.host

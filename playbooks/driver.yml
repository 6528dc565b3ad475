---
# docs/reference/variables.md lists the variables.
- name: Check the declaration of every host before any is touched
  hosts: gpu_hosts
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Check the declaration
      gpugate.host.validate:
        conflicts: false
        playbook: driver

- name: Upgrade NVIDIA's driver, one host at a time
  hosts: gpu_hosts
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  roles:
    - gpugate.host.driver

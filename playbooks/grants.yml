---
- name: Reconcile the grants, and nothing else
  hosts: gpu_hosts
  become: true
  gather_facts: false
  pre_tasks:
    - name: Check the declaration
      gpugate.host.validate:
        conflicts: false
        playbook: grants

  roles:
    - gpugate.host.grants

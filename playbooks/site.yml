---
- name: Share each host's GPUs between its repos
  hosts: gpu_hosts
  become: true
  gather_facts: false
  pre_tasks:
    # Before Ansible checks the role's arguments, since this names every mistake with its cure.
    - name: Check the declaration
      gpugate.host.validate:
        conflicts: false
        playbook: site
      register: host_declaration

  roles:
    - gpugate.host.host

---
- name: Check the inventory, with no host in reach
  hosts: gpu_hosts
  gather_facts: false
  tasks:
    - name: Check the declaration
      gpugate.host.validate:

# A play with no hosts is skipped, which would pass an inventory that names none.
- name: Check that there was something to check
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Look for the group gpu_hosts
      ansible.builtin.assert:
        that: groups.gpu_hosts | default([]) | length > 0
        fail_msg: The inventory has no hosts in the group gpu_hosts. Check the group's name and the -i option.
        quiet: true

---
- name: Take gpugate off each host
  hosts: gpu_hosts
  become: true
  gather_facts: false
  tasks:
    - name: Make sure that the reload at the end harms no container
      gpugate.host.reload_guard:
        allow: "{{ lookup('gpugate.host.variables', 'uninstall').allow_reload }}"

    - name: Convert what release 1.x stored, and stop its containers as any uninstall does
      ansible.builtin.import_role:
        name: gpugate.host.host
        tasks_from: migrate
        defaults_from: none
      vars:
        host_may_stop: true

    - name: Remove our refresh at boot
      ansible.builtin.import_role:
        name: gpugate.host.cdi_refresh
        tasks_from: uninstall

    - name: Remove our CDI specs
      ansible.builtin.import_role:
        name: gpugate.host.cdi_specs
        tasks_from: uninstall

    - name: Stop the repos and remove gpugate
      ansible.builtin.import_role:
        name: gpugate.host.gate
        tasks_from: uninstall

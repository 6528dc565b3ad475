---
- name: Stop the repos and remove gpugate
  gpugate.host.repos:
    state: absent
    variables: "{{ lookup('gpugate.host.variables', 'uninstall') }}"

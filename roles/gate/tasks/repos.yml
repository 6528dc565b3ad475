---
- name: Set up the repos
  gpugate.host.repos:
    variables: "{{ lookup('gpugate.host.variables', 'gate') }}"
    secrets: "{{ lookup('gpugate.host.variables', 'gate', secrets=true) }}"
  register: gate_result

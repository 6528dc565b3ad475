---
- name: Check the host
  gpugate.host.preflight:
    variables: "{{ lookup('gpugate.host.variables', 'preflight') }}"
    secrets: "{{ lookup('gpugate.host.variables', 'preflight', secrets=true) }}"
  register: preflight_result

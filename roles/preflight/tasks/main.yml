---
- name: Check the host
  gpugate.host.preflight:
    variables: "{{ lookup('gpugate.host.variables', 'preflight') }}"
    secrets: "{{ lookup('gpugate.host.variables', 'preflight', secrets=true) }}"
  register: preflight_result

- name: Install what the host lacks
  ansible.builtin.include_tasks: packages.yml
  when: preflight_result.packages | length > 0

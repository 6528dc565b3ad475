---
- name: Make sure that the host runs this release
  ansible.builtin.import_role:
    name: gpugate.host.host
    tasks_from: current
    defaults_from: none

- name: Publish the GPUs as CDI specs
  gpugate.host.cdi_specs:
    variables: "{{ lookup('gpugate.host.variables', 'cdi_specs') }}"
  register: cdi_specs_result

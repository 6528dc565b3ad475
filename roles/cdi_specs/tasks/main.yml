---
- name: Make sure that the host runs this release
  ansible.builtin.import_role:
    name: gpugate.host.host
    tasks_from: current

- name: Publish the GPUs as CDI specs
  gpugate.host.cdi_specs:
    nvidia: "{{ gpugate_install_nvidia_toolkit | default(omit) }}"
    dri_kind: "{{ gpugate_dri_kind | default(omit) }}"
    amd_kind: "{{ gpugate_amd_kind | default(omit) }}"
  register: cdi_specs_result

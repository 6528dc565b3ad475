---
- name: Ship the program that refreshes the specs at boot
  gpugate.host.program:
    name: refresher

- name: Refresh the specs at boot and after driver upgrades
  gpugate.host.cdi_refresh:
    nvidia: "{{ gpugate_install_nvidia_toolkit | default(omit) }}"
    dri_kind: "{{ gpugate_dri_kind | default(omit) }}"
    amd_kind: "{{ gpugate_amd_kind | default(omit) }}"

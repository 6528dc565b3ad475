---
- name: Remove gpugate's own CDI specs
  gpugate.host.cdi_specs:
    state: absent

---
- name: Remove gpugate's refresh at boot
  gpugate.host.cdi_refresh:
    state: absent

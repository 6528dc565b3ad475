---
platforms:
  - name: molecule-no-gpu
    hardware: none
provisioner:
  inventory:
    group_vars:
      gpu_hosts:
        gpugate_repos:
          - name: team
        expected:
          platform: native
          vendors: []
          cdi_devices: []
          granted: {}
          refused:
            device: nvidia.com/gpu=all
            says: nvidia.com/gpu=all

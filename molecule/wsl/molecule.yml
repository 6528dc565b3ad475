---
platforms:
  - name: molecule-wsl
    hardware: wsl
provisioner:
  inventory:
    group_vars:
      gpu_hosts:
        gpugate_repos:
          - name: team
            grants: [nvidia.com/gpu=all]
        expected:
          platform: wsl
          vendors: [nvidia, nvidia]
          cdi_devices: [nvidia.com/gpu=all]
          granted:
            nvidia.com/gpu=all: [/dev/dxg]
          refused:
            device: nvidia.com/gpu=0
            says: WSL offers all of its GPUs as one device

---
platforms:
  - name: molecule-nvidia
    hardware: nvidia
provisioner:
  env:
    # One scenario runs exactly as a user's Ansible does.
    GPUGATE_LAB_CACHES: "off"
  inventory:
    group_vars:
      gpu_hosts:
        gpugate_repos:
          - name: team
            grants: [nvidia.com/gpu=0]
        expected:
          platform: native
          vendors: [nvidia, nvidia]
          cdi_devices:
            - nvidia.com/gpu=0
            - nvidia.com/gpu=1
            - nvidia.com/gpu=GPU-1ab00000-0000-4000-8000-000000000000
            - nvidia.com/gpu=GPU-1ab11111-1111-4111-8111-111111111111
            - nvidia.com/gpu=all
            - rediacc.io/dri=renderD128
            - rediacc.io/dri=renderD129
          granted:
            nvidia.com/gpu=0: [/dev/nvidia0, /dev/nvidiactl, /dev/nvidia-uvm]
          refused:
            device: nvidia.com/gpu=1
            says: nvidia.com/gpu=1

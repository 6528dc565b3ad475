---
platforms:
  - name: molecule-amd
    hardware: amd
provisioner:
  inventory:
    group_vars:
      gpu_hosts:
        gpugate_repos:
          - name: team
            grants: [rediacc.io/amd=gpu0, rediacc.io/dri=renderD128]
        expected:
          platform: native
          vendors: [intel, amd, amd]
          cdi_devices:
            - rediacc.io/amd=all
            - rediacc.io/amd=gpu0
            - rediacc.io/amd=gpu1
            - rediacc.io/dri=renderD128
            - rediacc.io/dri=renderD129
            - rediacc.io/dri=renderD130
          granted:
            rediacc.io/amd=gpu0: [/dev/kfd, /dev/dri/renderD129]
            rediacc.io/dri=renderD128: [/dev/dri/renderD128]
          refused:
            device: rediacc.io/amd=gpu1
            says: rediacc.io/amd=gpu1

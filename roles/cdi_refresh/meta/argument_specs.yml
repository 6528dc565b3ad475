---
argument_specs:
  main:
    short_description: Keep the CDI specs true to the hardware between runs
    version_added: 1.0.0
    author: gpugate contributors
    description:
      - Points NVIDIA's refresh service at C(/etc/cdi/nvidia.yaml).
      - Adds a unit that regenerates every spec at boot, and waits for slow drivers.
    examples: |
      - name: Keep the CDI specs true to the hardware between runs
        ansible.builtin.include_role:
          name: gpugate.host.cdi_refresh
    options:
      # Generated from the table of variables, for: cdi_refresh
      gpugate_install_nvidia_toolkit:
        description: >-
          Whether gpugate installs NVIDIA's toolkit and maintains its CDI spec: C(true), C(false), or C(auto) for
          hosts with an NVIDIA GPU.
        type: str
        default: "auto"
      gpugate_dri_kind:
        description: >-
          The CDI kind of render nodes.
        type: str
        default: "rediacc.io/dri"
      gpugate_amd_kind:
        description: >-
          The CDI kind of AMD cards.
        type: str
        default: "rediacc.io/amd"
  uninstall:
    short_description: Remove gpugate's unit, and leave NVIDIA's pointed at /etc/cdi
    description: NVIDIA's refresh service goes on writing C(/etc/cdi/nvidia.yaml).
    options: {}

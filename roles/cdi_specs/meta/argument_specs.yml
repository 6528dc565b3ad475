---
argument_specs:
  main:
    short_description: Publish a host's GPUs as CDI specs in /etc/cdi
    version_added: 1.0.0
    author: gpugate contributors
    description:
      - Regenerates NVIDIA's spec, and writes specs for AMD cards and render nodes.
      - Registers C(cdi_specs_result), which is changed where specs were written or would be.
    examples: |
      - name: Publish a host's GPUs as CDI specs in /etc/cdi
        ansible.builtin.include_role:
          name: gpugate.host.cdi_specs
    options:
      # Generated from the table of variables, for: cdi_specs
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
    short_description: Remove the specs that gpugate wrote itself, and leave NVIDIA's
    description: The CDI names of AMD cards and render nodes stop working. NVIDIA's names go on.
    options: {}

---
argument_specs:
  main:
    short_description: Install the part of the NVIDIA Container Toolkit that CDI needs
    version_added: 1.0.0
    author: gpugate contributors
    description:
      - Installs C(nvidia-container-toolkit-base) from NVIDIA's signed repository with apt, dnf or zypper.
      - Installs no driver and configures no container runtime.
    examples: |
      - name: Install the part of the NVIDIA Container Toolkit that CDI needs
        ansible.builtin.include_role:
          name: gpugate.host.nvidia_toolkit
    options:
      # Generated from the table of variables, for: nvidia_toolkit
      gpugate_allow_reload:
        description: >-
          Allows a systemd reload, although it cuts a C(--gpus) container of the machine's own Docker off its card.
        type: bool
        default: false
      gpugate_install_nvidia_toolkit:
        description: >-
          Whether gpugate installs NVIDIA's toolkit and maintains its CDI spec: C(true), C(false), or C(auto) for
          hosts with an NVIDIA GPU.
        type: str
        default: "auto"
      gpugate_nvidia_toolkit_version:
        description: >-
          The toolkit's exact version, such as C(1.20.0) or C(1.20.0-1). Without it, an installed toolkit is left as
          it is.
        type: str
      gpugate_nvidia_toolkit_mirror:
        description: >-
          The URL of the toolkit's repository, below which are C(gpgkey) and C(stable/). It may not contain a
          password.
        type: str
        default: "https://nvidia.github.io/libnvidia-container"
      gpugate_nvidia_toolkit_key_fingerprint:
        description: >-
          The fingerprint that the repository's signing key must have.
        type: str
        default: "C95B321B61E88C1809C4F759DDCAE044F796ECB0"

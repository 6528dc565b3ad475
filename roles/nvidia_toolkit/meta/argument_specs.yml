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
      gpugate_install_nvidia_toolkit:
        description: One of V(auto), V(true) and V(false). V(auto) installs where there is an NVIDIA GPU, driver or not.
        type: raw
        default: auto
      gpugate_nvidia_toolkit_version:
        description: The exact version, such as V(1.20.0-1). Without it, an installed toolkit is left as it is.
        type: raw
      gpugate_nvidia_toolkit_mirror:
        description: The address under which C(gpgkey) and C(stable/) lie.
        type: str
        default: https://nvidia.github.io/libnvidia-container
      gpugate_nvidia_toolkit_key_fingerprint:
        description: The fingerprint that the repository's key must have.
        type: str
        default: C95B321B61E88C1809C4F759DDCAE044F796ECB0
      gpugate_allow_reload:
        description: Install even when the package's systemd reload would cut a C(--gpus) container off its card.
        type: bool
        default: false

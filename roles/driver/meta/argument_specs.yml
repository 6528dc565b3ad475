---
argument_specs:
  main:
    short_description: Upgrade NVIDIA's driver without losing work
    description: >-
      Checks the images in use, drains the host, waits for its jobs, installs and holds the packages, reboots, starts a
      container on each card, and lifts the drain. A failure leaves the host drained, and the next run resumes.
    version_added: 1.1.0
    author: gpugate contributors
    options:
      gpugate_driver_version:
        description: The driver's full version, such as V(580.95.05). A host with an NVIDIA card needs it.
        type: raw
      gpugate_driver_packages:
        description: A list of the packages to install at that version. A host with an NVIDIA card needs it.
        type: raw
      gpugate_driver_wait:
        description: How long to wait for the host's jobs. By default V(1h).
        type: raw
      gpugate_driver_on_timeout:
        description: V(fail) when jobs still run after that, or V(stop) them. By default V(fail).
        type: raw
      gpugate_driver_allow_incompatible:
        description: Go on although a container's image would not run on the new driver. By default V(false).
        type: raw
      gpugate_driver_cancel:
        description: Only lift the drain of an upgrade that failed. Pass it with C(-e) for one run.
        type: raw
    examples: |
      - name: Upgrade NVIDIA's driver without losing work
        ansible.builtin.include_role:
          name: gpugate.host.driver
        vars:
          gpugate_driver_version: 580.95.05
          gpugate_driver_packages: [nvidia-open]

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
      # Generated from the table of variables, for: driver
      gpugate_driver_version:
        description: >-
          The driver's full version, such as C(580.95.05). A host with an NVIDIA card needs it.
        type: str
        version_added: 1.1.0
      gpugate_driver_packages:
        description: >-
          The driver's packages, which a host with an NVIDIA card needs. Each is installed at the driver's version,
          unless it is written C(NAME=VERSION) or is numbered another way, as kernel headers are. apt's priorities
          choose among builds, so a backport is taken only if you name it, have it already, or nothing else has the
          version.
        type: list
        elements: str
        version_added: 1.1.0
      gpugate_driver_wait:
        description: >-
          How long to wait for a host's jobs to end. By default C(1h).
        type: str
        version_added: 1.1.0
      gpugate_driver_on_timeout:
        description: >-
          What to do if jobs still run after that wait. C(fail) stops nothing. C(stop) gives each container its own
          stop signal and timeout, and later starts those with a restart policy again. The reboot ends whatever runs
          outside the gate.
        type: str
        default: "fail"
        version_added: 1.1.0
      gpugate_driver_allow_incompatible:
        description: >-
          With C(true), the upgrade goes ahead even though an image in use would no longer run.
        type: bool
        default: false
        version_added: 1.1.0
      gpugate_driver_cancel:
        description: >-
          With C(true), the playbook only lifts the drain that a failed upgrade left. Pass it with C(-e).
        type: bool
        default: false
        version_added: 1.1.0
    examples: |
      - name: Upgrade NVIDIA's driver without losing work
        ansible.builtin.include_role:
          name: gpugate.host.driver
        vars:
          gpugate_driver_version: 580.95.05
          gpugate_driver_packages: [nvidia-open]

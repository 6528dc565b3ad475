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
          Each is installed at that version, unless it is written C(NAME=VERSION) or numbered another way, as the
          kernel's headers are. Among builds, apt's priorities choose, so a backport is taken only if you name it,
          have it already, or nothing else has the version. A host with an NVIDIA card needs them.
        type: list
        elements: str
        version_added: 1.1.0
      gpugate_driver_wait:
        description: >-
          How long to wait for a host's jobs. By default C(1h).
        type: str
        version_added: 1.1.0
      gpugate_driver_on_timeout:
        description: >-
          C(fail) when jobs still run after that. C(stop) gives each container its own stop signal and timeout, and
          afterwards starts those with a restart policy again. The reboot ends what runs outside the gate.
        type: str
        default: "fail"
        version_added: 1.1.0
      gpugate_driver_allow_incompatible:
        description: >-
          Go on although an image would no longer run.
        type: bool
        default: false
        version_added: 1.1.0
      gpugate_driver_cancel:
        description: >-
          Only lift the drain of an upgrade that failed. Pass it with C(-e).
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

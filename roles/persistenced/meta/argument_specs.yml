---
argument_specs:
  main:
    short_description: Show NVIDIA's daemons' sockets to the repos' Docker daemons
    description: >-
      NVIDIA's CDI spec mounts these sockets into containers, and a repo's daemon has a private /run. The warden of
      the role gate binds each listed folder into every running daemon whenever it appears or is made anew, with no
      restart and no Ansible run. NVIDIA's own units are not touched.
    author: gpugate contributors
    options:
      # Generated from the table of variables, for: persistenced
      persistenced_directories:
        description: >-
          Folders with sockets that CDI specs mount into containers. Every repo's daemon is given them.
        type: list
        elements: str
        default: ["/run/nvidia-persistenced", "/run/nvidia-fabricmanager"]
    examples: |
      - name: Show NVIDIA's daemons' sockets to the repos' Docker daemons
        ansible.builtin.include_role:
          name: gpugate.host.persistenced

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
      persistenced_directories:
        description: The folders to show. By default those of the persistence daemon and the fabric manager.
        type: list
        elements: str
    examples: |
      - name: Show NVIDIA's daemons' sockets to the repos' Docker daemons
        ansible.builtin.include_role:
          name: gpugate.host.persistenced

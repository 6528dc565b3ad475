---
argument_specs:
  main:
    short_description: Share a host's GPUs between its repos
    description: >-
      All that site.yml does. It checks the host, brings it up to this release, publishes its GPUs, sets up its repos
      and grants the cards. It takes the variables of every role but C(gpugate.host.driver).
    version_added: 2.0.0
    author: gpugate contributors
    options: {}
    examples: |
      - name: Share a host's GPUs between its repos
        ansible.builtin.include_role:
          name: gpugate.host.host
        vars:
          gpugate_repos:
            - name: gpu-a
              grants: [nvidia.com/gpu=0]

---
argument_specs:
  main:
    short_description: Reconcile the host's GPU grants
    description: >-
      Records the grants of every repo in one call, and sets the kernel fences to match. What is not listed is
      revoked. Nothing restarts.
    author: gpugate contributors
    options:
      grants_repos_revision:
        description: >-
          The C(gate_result.revision) that the role C(gpugate.host.gate) registered in this run. The role then fails
          if another run has changed the repos since.
        type: str
        version_added: 1.1.0
      # Generated from the table of variables, for: grants
      gpugate_repos:
        description: >-
          Every repo of the host. It has no default, so that a slip cannot revoke everything. For no repos, write
          C([]).
        type: list
        elements: dict
        required: true
      gpugate_pool:
        description: >-
          The C(devices) that repos take by themselves, with an optional C(max_time) and C(idle_time).
        type: dict
        version_added: 1.1.0
      gpugate_on_revoke:
        description: >-
          C(report) or C(stop) the containers that still hold a revoked device.
        type: str
        default: "report"
      gpugate_revoke_grace_seconds:
        description: >-
          From SIGTERM to SIGKILL, up to 120 seconds.
        type: str
        default: "30"
      gpugate_drain:
        description: >-
          CDI names, or C(all), to drain.
        type: list
        elements: str
        version_added: 1.1.0
      gpugate_on_unhealthy:
        description: >-
          C(cordon) a sick card, or only C(report) it.
        type: str
        default: "cordon"
        version_added: 1.1.0
      gpugate_accept_moved_cards:
        description: >-
          Binds moved grants to the cards that their names reach now.
        type: bool
        default: false
    examples: |
      - name: Reconcile the host's GPU grants
        ansible.builtin.include_role:
          name: gpugate.host.grants
        vars:
          gpugate_repos:
            - name: gpu-a
              grants: [nvidia.com/gpu=0]

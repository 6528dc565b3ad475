---
argument_specs:
  main:
    short_description: Reconcile the host's GPU grants
    description: >-
      Records the grants of every repo in one call, and sets the kernel fences to match. What is not listed is
      revoked. Nothing restarts.
    author: gpugate contributors
    options:
      gpugate_repos:
        description: >-
          Every repo of the host, as a list. Each has a C(name), and may have the other keys that
          M(gpugate.host.repos) lists. There is no default, so that a slip cannot revoke everything.
        type: raw
        required: true
      gpugate_pool:
        description: >-
          The cards that repos with a C(pool) take by themselves, as C(devices), with an optional C(max_time) and
          C(idle_time).
        type: raw
        version_added: 1.1.0
      gpugate_on_revoke:
        description: >-
          V(report) names the containers that still hold a revoked device, and V(stop) stops them. By default
          V(report).
        type: str
      gpugate_revoke_grace_seconds:
        description: The time from SIGTERM to SIGKILL, up to 120. By default V(30).
        type: int
      gpugate_drain:
        description: CDI names, or V(all), on whose cards running work finishes and nothing new starts.
        type: raw
        version_added: 1.1.0
      gpugate_on_unhealthy:
        description: >-
          V(report) names a sick card, and V(cordon) also starts nothing new on it until it has recovered. By default
          V(report).
        type: str
        version_added: 1.1.0
      gpugate_accept_moved_cards:
        description: >-
          Bind grants whose names have moved to the cards that they reach now. Pass it with C(-e) for one run.
        type: bool
      grants_repos_revision:
        description: >-
          The C(gate_result.revision) that the role C(gpugate.host.gate) registered in this run. The role then fails
          if another run has changed the repos since.
        type: str
        version_added: 1.1.0
    examples: |
      - name: Reconcile the host's GPU grants
        ansible.builtin.include_role:
          name: gpugate.host.grants
        vars:
          gpugate_repos:
            - name: gpu-a
              grants: [nvidia.com/gpu=0]

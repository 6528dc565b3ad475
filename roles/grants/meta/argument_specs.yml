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
          All repos of the host. It has no default, so that a misspelling cannot revoke everything. For no repos,
          write C([]).
        type: list
        elements: dict
        required: true
      gpugate_pool:
        description: >-
          The pool, whose cards go to whichever job asks for one.
        type: dict
        version_added: 1.1.0
      gpugate_on_revoke:
        description: >-
          What happens to a running container whose card is revoked. C(report) lets it finish, and C(stop) stops it.
        type: str
        default: "report"
      gpugate_revoke_grace_seconds:
        description: >-
          How many seconds a container gets between its stop signal and SIGKILL when it has to give up a card, at most
          120.
        type: str
        default: "30"
      gpugate_drain:
        description: >-
          The CDI names of cards to take out of service, or C(all).
        type: list
        elements: str
        version_added: 1.1.0
      gpugate_on_unhealthy:
        description: >-
          C(cordon) keeps new jobs off an unhealthy card, and C(report) leaves it in use.
        type: str
        default: "cordon"
        version_added: 1.1.0
      gpugate_accept_moved_cards:
        description: >-
          After cards were renumbered, binds each grant to the card that its name reaches now.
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

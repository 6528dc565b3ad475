---
- name: Reconcile the grants
  gpugate.host.cdi_grant:
    repos: "{{ gpugate_repos }}"
    pool: "{{ gpugate_pool | default(omit) }}"
    on_revoke: "{{ gpugate_on_revoke | default('report') }}"
    grace_seconds: "{{ gpugate_revoke_grace_seconds | default(30) }}"
    drain: "{{ gpugate_drain | default([], true) }}"
    on_unhealthy: "{{ gpugate_on_unhealthy | default('report') }}"
    accept_moved_cards: "{{ gpugate_accept_moved_cards | default(omit) }}"
    specs_pending: "{{ cdi_specs_result.changed | default(false) }}"
    repos_revision: "{{ grants_repos_revision | default(omit) }}"
  register: grants_result
  failed_when: grants_result is failed and not (grants_result.other_release is defined and grants_may_upgrade is defined)

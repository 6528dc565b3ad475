---
- name: Reconcile the grants
  gpugate.host.cdi_grant:
    repos: "{{ _given.repos }}"
    pool: "{{ _given.pool }}"
    on_revoke: "{{ _given.on_revoke }}"
    grace_seconds: "{{ _given.revoke_grace_seconds }}"
    drain: "{{ _given.drain }}"
    on_unhealthy: "{{ _given.on_unhealthy }}"
    accept_moved_cards: "{{ _given.accept_moved_cards }}"
    specs_pending: "{{ cdi_specs_result.changed | default(false) }}"
    repos_revision: "{{ grants_repos_revision | default(omit) }}"
  vars:
    _given: "{{ lookup('gpugate.host.variables', 'grants') }}"
  register: grants_result
  failed_when: grants_result is failed and not (grants_result.other_release is defined and grants_may_upgrade is defined)

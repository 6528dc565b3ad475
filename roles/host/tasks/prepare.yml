---
- name: Refuse to bring only a part of the host up to date
  ansible.builtin.fail:
    msg: >-
      This host runs another release of gpugate ({{ preflight_result.release.other }}), and the tags leave out
      {{ host_changes | reject('in', host_steps) | join(' and ') }}. Nothing was changed. Run once without --tags and
      --skip-tags, which brings the whole host up to date.
  when:
    - preflight_result.release.other is not none
    - host_chosen_changes not in ([], host_changes)

- name: Refuse to go on without the packages
  ansible.builtin.fail:
    msg: >-
      This host lacks {{ preflight_result.packages | join(', ') }}, and the tags leave out packages. Nothing was changed.
      Run with the tag packages too, or install them yourself.
  when:
    - preflight_result.packages | length > 0
    - host_chosen_changes | length > 0
    - "'packages' not in host_steps"

- name: Install what the host lacks
  ansible.builtin.include_role:
    name: gpugate.host.preflight
    tasks_from: packages
  when:
    - preflight_result.packages | length > 0
    - "'packages' in host_steps"

- name: Install NVIDIA's toolkit
  ansible.builtin.include_role:
    name: gpugate.host.nvidia_toolkit
    rolespec_validate: false
  when:
    - not preflight_result.nvidia_toolkit_settled
    - "'packages' in host_steps"

# After the packages, whose download may fail, since the repos are closed from here until they are set up.
- name: Leave release 1.x
  ansible.builtin.include_tasks: migrate.yml
  vars:
    host_may_stop: "{{ lookup('gpugate.host.variables', 'gate').allow_stop }}"
  when:
    - preflight_result.release.needs_migration
    - host_chosen_changes == host_changes

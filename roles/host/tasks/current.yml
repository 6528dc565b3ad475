---
# The first step of each role that changes what gpugate has on a host.
- name: Ask which release the host runs
  gpugate.host.release:
  register: host_found

- name: Bring a host of another release up to date
  when: host_found.release.other is not none
  block:
    - name: Make sure that this removes no repo
      ansible.builtin.assert:
        that: _undeclared | length == 0
        fail_msg: >-
          This host runs another release of gpugate ({{ host_found.release.other }}). Bringing it up to date would stop
          the repos that gpugate_repos lacks: {{ _undeclared | join(', ') }}. Nothing was changed.
          Declare them, or run site.yml to remove them.
        quiet: true
      vars:
        _undeclared: "{{ host_found.release.repos | difference(gpugate_repos | default([]) | map(attribute='name')) }}"

    - name: Do all that site.yml does
      ansible.builtin.include_tasks: steps.yml
      vars:
        host_steps: "{{ host_tags }}"

---
- name: Make sure that an install harms no running container
  gpugate.host.reload_guard:
    allow: "{{ lookup('gpugate.host.variables', 'preflight').allow_reload }}"

# A bare host's package lists may be empty, and check mode must not fill them.
- name: Say what a real run would install
  ansible.builtin.debug:
    msg: Would install {{ preflight_result.packages | join(', ') }}.
  changed_when: true
  when: ansible_check_mode

- name: Install the packages
  when: not ansible_check_mode
  block:
    - name: Refresh apt's lists
      ansible.builtin.apt:
        update_cache: true
      when: preflight_result.package_manager == 'apt'

    - name: Check that the distribution's Docker is new enough
      gpugate.host.preflight:
        variables: "{{ lookup('gpugate.host.variables', 'preflight') }}"
        secrets: "{{ lookup('gpugate.host.variables', 'preflight', secrets=true) }}"
        check_offer: true

    - name: Install {{ preflight_result.packages | join(', ') }}
      ansible.builtin.package:
        name: "{{ preflight_result.packages }}"
        state: present
      when: preflight_result.package_manager != 'zypper'

    # ansible.builtin has no module for zypper.
    - name: Install with zypper {{ preflight_result.packages | join(', ') }} # noqa: command-instead-of-module
      ansible.builtin.command:
        argv: "{{ ['zypper', '--non-interactive', 'install', '--'] + preflight_result.packages }}"
      changed_when: true
      when: preflight_result.package_manager == 'zypper'

    - name: Check the host again, now that it has the programs to probe its kernel with
      gpugate.host.preflight:
        variables: "{{ lookup('gpugate.host.variables', 'preflight') }}"
        secrets: "{{ lookup('gpugate.host.variables', 'preflight', secrets=true) }}"
      register: preflight_again

    - name: Make sure that the packages gave what was missing
      ansible.builtin.assert:
        that: preflight_again.packages | length == 0
        fail_msg: >-
          Installing {{ preflight_again.packages | join(', ') }} did not give this host what it lacks. For PyYAML,
          set ansible_python_interpreter to /usr/bin/python3, or install it for the Python that Ansible uses.
        quiet: true

---
# ansible.builtin has no zypper module.
- name: Install the toolkit with zypper
  ansible.builtin.command:
    argv:
      - zypper
      - --non-interactive
      - --no-refresh
      - install
      - --no-recommends
      - --oldpackage
      - "{{ nvidia_toolkit_source.package }}"
  environment:
    ZYPP_LOCK_TIMEOUT: "300"
  changed_when: true

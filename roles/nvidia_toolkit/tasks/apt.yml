---
- name: Install the toolkit with apt
  ansible.builtin.apt:
    name: "{{ nvidia_toolkit_source.package }}"
    install_recommends: false
    allow_downgrade: true
    # A pin must not push out the full toolkit, which the machine's own Docker may use.
    fail_on_autoremove: true
    lock_timeout: 300

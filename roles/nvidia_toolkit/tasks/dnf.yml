---
- name: Install the toolkit with dnf
  ansible.builtin.dnf:
    name: "{{ nvidia_toolkit_source.package }}"
    install_weak_deps: false
    allow_downgrade: true
    lock_timeout: 300

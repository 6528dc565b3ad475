---
- name: Make sure that the package's systemd reload harms no container
  gpugate.host.reload_guard:
    allow: "{{ lookup('gpugate.host.variables', 'nvidia_toolkit').allow_reload }}"

# The package manager cannot be asked: check mode has not given it the repository.
- name: Predict the install
  ansible.builtin.debug:
    msg: "{{ nvidia_toolkit_source.package_manager }} would install {{ nvidia_toolkit_source.package }}."
  changed_when: true
  when: ansible_check_mode

- name: Run the package manager
  ansible.builtin.include_tasks: "{{ nvidia_toolkit_source.package_manager }}.yml"
  when: not ansible_check_mode

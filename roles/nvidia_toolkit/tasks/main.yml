---
- name: Prepare the toolkit's repository, if there is anything to install
  gpugate.host.nvidia_toolkit_source:
    variables: "{{ lookup('gpugate.host.variables', 'nvidia_toolkit') }}"
  register: nvidia_toolkit_source

- name: Install the toolkit
  ansible.builtin.include_tasks: install.yml
  when: nvidia_toolkit_source.package is not none

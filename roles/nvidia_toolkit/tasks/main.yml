---
- name: Prepare the toolkit's repository, if there is anything to install
  gpugate.host.nvidia_toolkit_source:
    install: "{{ gpugate_install_nvidia_toolkit | default(omit) }}"
    version: "{{ gpugate_nvidia_toolkit_version | default(omit, true) }}"
    mirror: "{{ gpugate_nvidia_toolkit_mirror | default(omit) }}"
    key_fingerprint: "{{ gpugate_nvidia_toolkit_key_fingerprint | default(omit) }}"
  register: nvidia_toolkit_source

- name: Install the toolkit
  ansible.builtin.include_tasks: install.yml
  when: nvidia_toolkit_source.package is not none

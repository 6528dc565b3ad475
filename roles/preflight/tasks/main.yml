---
- name: Check the host
  gpugate.host.preflight:
    repos: "{{ gpugate_repos }}"
    data_root: "{{ gpugate_data_root | default(omit) }}"
    network: "{{ gpugate_network | default(omit) }}"
    inventory_path: "{{ gpugate_inventory_path | default(omit) }}"
    metrics_file: "{{ gpugate_metrics_file | default(omit) }}"
    allow_untested: "{{ gpugate_allow_untested | default(omit) }}"
    install_docker: "{{ gpugate_install_docker | default(omit) }}"
    nvidia_toolkit:
      install: "{{ gpugate_install_nvidia_toolkit | default(omit) }}"
      version: "{{ gpugate_nvidia_toolkit_version | default(omit, true) }}"
      mirror: "{{ gpugate_nvidia_toolkit_mirror | default(omit) }}"
  register: preflight_result

- name: Install what the host lacks
  ansible.builtin.include_tasks: packages.yml
  when: preflight_result.packages | length > 0

---
- name: List the folders that the warden shows to every repo's daemon
  gpugate.host.shared_directories:
    directories: "{{ persistenced_directories }}"

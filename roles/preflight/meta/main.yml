---
galaxy_info:
  author: gpugate contributors
  description: Check the declaration and the host, and install the packages that gpugate needs
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []

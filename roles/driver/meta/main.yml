---
galaxy_info:
  author: gpugate contributors
  description: Upgrade NVIDIA's driver without losing work
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []

---
galaxy_info:
  author: gpugate contributors
  description: Share a host's GPUs between its repos
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []

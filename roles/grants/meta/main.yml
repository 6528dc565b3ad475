---
galaxy_info:
  author: gpugate contributors
  description: Reconcile the host's GPU grants
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []

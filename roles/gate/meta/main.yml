---
galaxy_info:
  author: gpugate contributors
  description: Give each repo a workspace, a Docker daemon and a gate
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []

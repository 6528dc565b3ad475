---
galaxy_info:
  author: gpugate contributors
  description: Show NVIDIA's daemons' sockets to the repos' Docker daemons
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []

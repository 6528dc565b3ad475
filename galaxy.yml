---
namespace: gpugate
name: host
version: 2.0.0
description: Share GPU machines between teams without Kubernetes, with a gated Docker daemon for each and grants in git
readme: README.md
authors:
  - gpugate contributors
license:
  - GPL-3.0-or-later
tags: [linux, infrastructure, security, docker, gpu, nvidia, cdi]
dependencies: {}
repository: ""
build_ignore:
  - .*
  - "*.tar.gz"
  - Makefile
  - ansible.cfg
  - benchmarks
  - changelogs/.plugin-cache.yaml
  - collections
  - inventory
  - molecule
  - pyproject.toml
  - requirements-dev.txt
  - requirements-docs.txt
  - site.yml
  - tests

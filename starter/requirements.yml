---
collections:
  # Your clone of gpugate, or its address. Change `version` to a commit, so that upgrades are pull requests too.
  - name: git+file:///path/to/gpugate
    version: main

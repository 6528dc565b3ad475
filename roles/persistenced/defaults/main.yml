---
persistenced_directories:
  - /run/nvidia-persistenced
  - /run/nvidia-fabricmanager
  - /tmp/nvidia-mps

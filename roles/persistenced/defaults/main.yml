---
# Not /tmp/nvidia-mps: the MPS server opens cards for its clients, outside any repo's fence.
persistenced_directories:
  - /run/nvidia-persistenced
  - /run/nvidia-fabricmanager

---
gpu_hosts:
  hosts:
    gpu01: # a name that `ssh` knows, or add ansible_host under it

---
gpugate_install_nvidia_toolkit: auto
gpugate_on_revoke: report
gpugate_cuda_check: warn
gpugate_repos:
  - name: gpu-a
    users: [alice]
    ports: 8100-8199
    limits: {memory: 64G, cpus: 16}
    grants:
      - device: nvidia.com/gpu=0
        exclusive: true
  - name: gpu-b
    users: [bob]
    grants:
      - nvidia.com/gpu=1
  - name: gpu-a-dev
    users: [alice]
    fork_of: gpu-a

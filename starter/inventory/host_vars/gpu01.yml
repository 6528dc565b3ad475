---
gpugate_repos:
  - name: vision
    groups: [ml-vision] # Unix groups, local or from your directory
    # Each member's own home. The first run tells you how to mount /home for that.
    writable_paths: ["~"]
    read_only_paths: [/data/sets]
    limits: {memory: 64G, cpus: 16}
    grants:
      - device: nvidia.com/gpu=0
        exclusive: true
  - name: nlp
    users: [alice, bob] # accounts that exist on the host
    ports: [8100-8199] # kept for this repo alone
    grants:
      - nvidia.com/gpu=1

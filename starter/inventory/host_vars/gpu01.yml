---
# Cards that go to whoever asks, with `--gpus 1`. `--label gpugate.queue=true` waits for one.
gpugate_pool:
  devices: [nvidia.com/gpu=1, nvidia.com/gpu=2, nvidia.com/gpu=3] # `nvidia-smi -L` lists the host's
  max_time: 7d # a job is stopped after this long

gpugate_repos:
  - name: vision
    groups: [ml-vision] # Unix groups, local or from your directory
    # Each member's own home. The first run tells you how to mount /home for that.
    writable_paths: ["~"]
    read_only_paths: [/data/sets]
    limits: {memory: 64G, cpus: 16}
    grants: # a card of its own, outside the pool
      - device: nvidia.com/gpu=0
        exclusive: true
    pool: {cards: 1} # with `--device nvidia.com/gpu=any`, since `--gpus` means its own card
  - name: nlp
    users: [alice, bob] # accounts that exist on the host
    ports: [8100-8199] # kept for this repo alone
    pool: {cards: 3, cards_per_person: 2} # how many it may hold at once

---
minor_changes:
  - >-
    A repo's ``acts_for_others`` names accounts, such as a hub's, that may set ``--label gpugate.for=NAME``. That
    container's use, turns and share are then that person's.
  - >-
    ``--label gpugate.attended=true`` keeps a place in the queue only while the command that started the container
    waits.
  - >-
    ``examples/jupyterhub_config.py`` is a tested recipe for JupyterHub's DockerSpawner.
  - >-
    The fleet page opens with a tile for each host, which names who holds each card, or says that it is free, granted,
    drained or sick. Its long lists scroll.

---
minor_changes:
  - >-
    ``gpugate import`` copies images and volumes from the machine's own Docker into a repo.
  - >-
    A container of the machine's own Docker that has a restart policy and publishes a repo's port is a listed problem.
  - >-
    On XFS and Btrfs, image layers that several repos have are stored once. ``gpugate_share_layers: false`` turns that
    off.

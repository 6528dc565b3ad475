---
minor_changes:
  - >-
    ``gpugate free`` shows the free cards and waiting jobs on every host where a member has a repo, and ``gpugate pick``
    prints the address of the best one for ``docker -H``. They ask over SSH with the member's own login. Set
    ``gpugate_ssh_address`` where members reach a host by another address than Ansible does.

---
security_fixes:
  - >-
    Each repo's daemon, and so every container and build, runs in a user namespace. A host account can no longer look
    into a container that has its uid, no device node of a container's works, and no build can leave its cgroup.
minor_changes:
  - >-
    A writable home on a local disk no longer needs ``nosuid,nodev``, and what a container's root writes there becomes
    the member's own.
  - >-
    gpugate sets ``nosuid,nodev`` on your own mounts in a workspace too, and ``uninstall.yml`` clears the set-id bits of
    the workspaces' files.
breaking_changes:
  - >-
    Hosts need Linux 5.15 or RHEL 9's kernel with user namespaces, and a data root on ext4, XFS, Btrfs or ZFS 2.2. Ids from
    2,100,000,000 up are gpugate's. ``site.yml`` checks all of that before it changes anything.
  - >-
    The upgrade gives each daemon's files new owners, after which release 1.x cannot read them. Back up what you would
    need to go back. Images of the storage drivers ``zfs`` and ``btrfs`` are refused, so ``docker save`` and remove them first.
  - >-
    The upgrade gives members the files that root owns in their homes, if a container has had that home for writing. Move
    away any that must stay root's.
  - >-
    A container's root is a stranger on NFS, even with ``no_root_squash``. Run such containers with ``--user``.
  - >-
    There are no ``docker-*.scope`` units for the repos' containers. Their cgroups are
    ``gpugate.slice/gpugate-REPO.slice/gpugate-view@REPO.service/jobs/ID``. Point any monitoring of your own there.
  - >-
    ``mknod``, ``--storage-opt size`` and ``docker build --cgroup-parent`` fail in a repo. Leave them out.

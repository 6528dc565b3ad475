---
release_summary: |
  This release has safer defaults, a pool that shares and lends cards, notifications, and one entry role. To upgrade:

  1. Read the porting guide below, and declare the exceptions that you need.
  2. Run ``playbooks/validate.yml``, and correct what it refuses.
  3. Run ``site.yml`` while the repos are idle. Everything that was stored is kept, the queue too.

  ``docs/tasks/upgrades.md`` has the details.
breaking_changes:
  - >-
    The upgrade from 1.x needs idle repos. While containers run, ``site.yml`` names them and changes nothing. Add ``-e
    gpugate_allow_stop=true`` to have them stopped.
  - >-
    Values that YAML or gpugate used to misread are now refused, and ``playbooks/validate.yml`` names each with its
    cause. They are a port such as ``22:22`` or with a leading zero, a weekday that does not match its date,
    ``gpu=0-3``, ``gpu=any``, a bare ``~`` as a folder, and a switch with no value.
  - >-
    ``1M`` and ``30M`` are refused as lengths of time, in labels too. Write ``30m``.
  - >-
    ``09:00-05:00`` is refused after a date and a space. Write ``09:00 UTC-05:00``.
  - >-
    Volumes may not have names longer than 255 characters. Remove those before the upgrade.
  - >-
    Container labels of your own that start with ``gpugate.`` are refused as misspellings. Rename them.
  - >-
    ``/var/lib/gpugate/ledger.json`` takes the place of ``grants.json``, ``loans.json``, ``pool.json`` and
    ``maintenance.json``. If you back up or watch single files, follow it.
  - >-
    Most modules are now marked internal. If you call one, use its role, or the new role ``host``. ``cdi_grant``,
    ``gpu_inventory``, ``gpu_info``, ``cuda_compat_info`` and ``image_layers_info`` stay public.
  - >-
    A host runs one release. ``grants.yml``, ``driver.yml`` and most roles first bring a host of another release up to
    date, so they then need all of its variables. Keep the old release for the hosts that you have yet to upgrade.
  - >-
    Reports are printed by Ansible's ``debug``. Set ``callback_result_format = yaml``, as the starter does, or their
    lines are quoted.
  - >-
    Hosts with prebuilt NVIDIA modules, such as Ubuntu's signed ones, get no holds, and those that exist are released.
    Updates may then bring a newer driver. To prevent that, hold the kernel's metapackage and the driver yourself.
  - >-
    A fence closes behind a job, never under it. After a revocation or the end of a loan, new starts are refused at
    once, and a running job keeps its card until it has ended. Under ``on_revoke: report``, a run that moves a card in
    use no longer fails: the card passes once it is empty, and the wait is a listed problem. The audit log has the new
    event ``await``.
  - >-
    With layers read, ``gpugate_images_fail: strict`` may now fail an image whose GPU programs lack a library. Install
    the library, or set ``LD_LIBRARY_PATH`` in the image.
  - >-
    Reading layers takes at most 256 MB, so an image may have about one million files, where it was two.

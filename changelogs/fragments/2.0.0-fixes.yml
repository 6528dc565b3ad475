---
security_fixes:
  - >-
    A build step stays in its repo's fence and limits, whatever ``--cgroup-parent`` says. Repos stay apart while another
    tool flushes the firewall.
bugfixes:
  - >-
    A queued job is no longer lost to a prune, a full disk or a daemon that fails. It waits without a card while it
    could not start, is judged at its start as a member's start is, and leaves the queue with its member.
  - >-
    ``docker wait`` on a queued job that never ran fails with the reason.
  - >-
    A slow or hung repo no longer delays another's starts or stops.
  - >-
    Missing or damaged state and a step of the clock stop no job. Time limits and loans act while ``/run`` is full.
  - >-
    A run names the jobs that it stops, with ``--check`` too, and moves and drains a card in one write.
  - >-
    ``driver.yml`` refuses before the drain if the packages would leave a host with no driver, and reboots only once the
    next kernel has a module that it can load. It respects apt's priorities, and moves ``nvlink5`` and ``libnvsdm`` with
    the driver.
  - >-
    A card's load is that of its busiest engine, so a job that only encodes is not stopped as idle. A card that fell off
    the bus while the driver loaded is ``lost``. NVLink errors that are not fatal cordon nothing. More cards show their
    power.
  - >-
    With layers read, each GPU program of an image is weighed with the libraries that it would load. A missing one gives
    ``gpu_unused``, and one that the program may not find gives ``unknown``. ``image_layers_info`` gains
    ``gpu_code.doubts`` and ``cuda_copies[].loaded_by``.
  - >-
    cuDNN 9.11 and later is ``incompatible`` below compute capability 7.5, and ``lowest_driver`` agrees with the
    verdict. Advice on slimming keeps the libraries, compilers and caches that a program uses.
  - >-
    What a job prints while it saves at a shutdown is in ``docker logs``. A start that would read a dataset that has
    been replaced is refused.
  - >-
    Preflight advises ext4 quotas only where the kernel has ``quota_v2``.
  - >-
    Numbers are read as they were typed: ``060`` is 60, ``550.120`` needs no quotes, and ``24:00:00`` is a day.
  - >-
    Testcontainers' reaper starts, and a daemon that is still starting is announced with its own API version.

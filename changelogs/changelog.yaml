---
ancestor: null
releases:
  1.0.0:
    changes:
      release_summary: The first release. Every stored file has format 1.
    release_date: '2026-12-25'
  1.0.1:
    changes:
      minor_changes:
        - '``docker cp`` into a container costs the gate less time.'
      release_summary: Run ``site.yml`` to put the new gate in service.
    release_date: '2026-12-25'
  1.1.0:
    changes:
      bugfixes:
        - A client that hangs up frees its connection in the gate.
        - A container is judged by the cards that it holds, even where its names cannot
          be read.
        - A handover withholds only the reservation that is blocked, and neither stops
          nor fences a job whose repo keeps its card. An engine that does not answer
          no longer puts off a stop. Each stop is in the audit log, as the event ``stop``.
        - At a shutdown a container gets its own stop signal, once, and its own timeout.
        - New containers see mounts below a bound folder, and datasets that were remounted
          or replaced. Binds survive a move of the data root.
        - Of two overlapping runs, the one that was overtaken fails.
        - The firewall loads on Ubuntu 22.04's nftables, and works beside ufw and
          firewalld. needrestart ends no job.
        - The warden mends links, sockets, restored folders and the modes of its own.
          A member whose account cannot be found fails no run.
        - The warden restarts a repo's daemon after an upgrade of Docker, and starts
          a job with a restart policy once its card is back. A hung driver holds up
          no other work. A repo keeps its image store, and ``gpugate list`` shows
          retired repos' data.
        - Uninstalling and purging leave other people's files alone. Preflight refuses
          a folder or a foreign file at ``gpugate_inventory_path`` or ``gpugate_metrics_file``.
        - '``--device /dev/...`` no longer fails with "unknown server OS" while a
          repo''s daemon starts.'
        - dockerode and the Python SDK work unchanged, as do networks of any name
          and ``docker rm --link``.
      major_changes:
        - With a pool, ``--device nvidia.com/gpu=any`` takes a free card, now or in
          turn, within time limits. ``gpugate queue`` shows who holds the cards and
          who waits.
      minor_changes:
        - A changed ``memory`` or ``cpus`` reaches the kernel at once, and a memory
          limit that would kill a job waits. The daemon comes first within both. A
          repo's ``/dev/shm`` holds half of its ``memory``, from the first run that
          finds it unused.
        - A new host is refused where SELinux is enforcing or the data root's filesystem
          is unfit, unless ``gpugate_allow_untested`` is set, and where the kernel
          lacks a needed feature.
        - 'A refusal lists every fault of a request. ``gpugate_stock_flags: translate``
          has ``--gpus`` and other stock spellings work, and ``docker_socket`` gives
          CI runners their repo''s gate. ``docker info`` shows only the repo''s own
          devices.'
        - A removed member's open streams end. Changes of membership are in the audit
          log, as ``join`` and ``leave``.
        - A run of ``site.yml`` with nothing to change makes four module calls.
        - A workspace's files are the whole team's, and a container with ``--user``
          can write there. The upgrade makes existing files of the usual modes writable
          by the repo's group.
        - Compute instances that share memory conflict, any vendor's control nodes
          do not, and a spec is stale once MIG has changed.
        - From a daemon's next start, new containers' logs rotate at five files of
          100 MB, and new networks keep off the host's routes. ``gpugate_address_pools``,
          ``gpugate_mtu`` and ``gpugate_image_store`` are new.
        - 'Sick cards, drains and drivers: a card with a fault is now ``unhealthy``,
          with its cause and cure, and stays in use unless ``gpugate_on_unhealthy``
          is ``cordon``. ``gpugate_drain`` and ``playbooks/driver.yml`` are new.'
        - The gate labels each container and volume ``gpugate.owner``, and records
          who stops or removes one.
        - Validation lists all of a host's mistakes at once, and warns about a loan
          that has ended and a doubtful entry in ``read_only_paths``. ``validate.yml``
          also fails on the variables that only ``site.yml``, ``report.yml`` or ``images.yml``
          refused.
        - '``gpugate top``, ``gpugate usage`` and ``gpugate why`` are new, and the
          fleet report, ``gpu_info`` and the metrics show load, use and idle reservations.
          The warden now asks the drivers every 15 to 60 s.'
        - '``gpugate_host_shells: deny`` keeps members'' own processes off the cards.'
        - '``gpugate_registry_ca``, ``gpugate_build_proxy``, ``gpugate_default_shm_size``
          and ``gpugate_default_ulimits`` are new. A mirror or a proxy that the repos
          cannot reach on the host gets a warning.'
        - '``lent_by`` lends a reserved card for a time, in one edit.'
        - '``limits.pids`` and ``limits.disk`` are new.'
        - '``ports`` takes a list, ``-P`` works, and ``gpugate_shared_ports`` is new.
          The host port of ``-p 80`` is chosen when the container is created, among
          those that no other container has. ``host-gateway`` reaches ``gpugate_host_ports``.'
        - '``read_layers`` gives exact verdicts and savings, for local images too,
          and members have ``gpugate image``. By history alone, a step that may hide
          a framework now gives ``unknown``. The verdicts ``gpu_unused`` and ``ptx_only``
          are new.'
        - '``starter/`` is a repository of your own, ready to copy.'
        - '``writable_paths``, ``"~"`` for each member''s own home, ``groups``, ``gpugate_default_socket``
          and ``gpugate env`` are new.'
      release_summary: Run ``site.yml`` to upgrade. Jobs and attached sessions go
        on, and every stored file keeps format 1.
    release_date: '2026-12-29'

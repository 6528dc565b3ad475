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
  2.0.0:
    changes:
      breaking_changes:
        - A container's root is a stranger on NFS, even with ``no_root_squash``. Run
          such containers with ``--user``.
        - 'A fence closes behind a job, never under it. After a revocation or the
          end of a loan, new starts are refused at once, and a running job keeps its
          card until it has ended. Under ``on_revoke: report``, a run that moves a
          card in use no longer fails: the card passes once it is empty, and the wait
          is a listed problem. The audit log has the new event ``await``.'
        - A host runs one release. ``grants.yml``, ``driver.yml`` and most roles first
          bring a host of another release up to date, so they then need all of its
          variables. Keep the old release for the hosts that you have yet to upgrade.
        - A port that ufw or firewalld closes is closed for repos too. Open the repos'
          ports there, as for a service on the host.
        - A run that would remove a repo with running containers names them, and changes
          nothing. Add ``-e gpugate_allow_stop=true``, and each is stopped with its
          own stop timeout.
        - 'A sick card is cordoned. Set ``gpugate_on_unhealthy: report`` to keep it
          in use.'
        - Container labels of your own that start with ``gpugate.`` are refused as
          misspellings. Rename them.
        - Hosts need Linux 5.15 or RHEL 9's kernel with user namespaces, and a data
          root on ext4, XFS, Btrfs or ZFS 2.2. Ids from 2,100,000,000 up are gpugate's.
          ``site.yml`` checks all of that before it changes anything.
        - Hosts with prebuilt NVIDIA modules, such as Ubuntu's signed ones, get no
          holds, and those that exist are released. Updates may then bring a newer
          driver. To prevent that, hold the kernel's metapackage and the driver yourself.
        - Link-local and cloud metadata addresses are refused to repos. Give jobs
          credentials of their own, or list the address in ``gpugate_link_local_access``.
        - Most modules are now marked internal. If you call one, use its role, or
          the new role ``host``. ``cdi_grant``, ``gpu_inventory``, ``gpu_info``, ``cuda_compat_info``
          and ``image_layers_info`` stay public.
        - Only root and members can read jobs' names and use, and the report's files
          have mode 0600. Make any other reader a member of a repo, and ``chmod``
          a report that you publish.
        - 'People''s own processes get no card, whether or not they are members. Those
          that have one open go on, and the run names them. List the exceptions in
          ``gpugate_shell_access``, such as accounts that run GPU services and your
          own on WSL, or set ``gpugate_host_shells: report``.'
        - Reading layers takes at most 256 MB, so an image may have about one million
          files, where it was two.
        - Reports are printed by Ansible's ``debug``. Set ``callback_result_format
          = yaml``, as the starter does, or their lines are quoted.
        - The host keeps a reserve of memory and disk. On a nearly full disk, pulls,
          loads and builds are refused. To change the reserve, set ``gpugate_disk_reserve``,
          or give ``gpugate.slice`` a drop-in with ``MemoryMax``.
        - The upgrade from 1.x needs idle repos. While containers run, ``site.yml``
          names them and changes nothing. Add ``-e gpugate_allow_stop=true`` to have
          them stopped.
        - The upgrade gives each daemon's files new owners, after which release 1.x
          cannot read them. Back up what you would need to go back. Images of the
          storage drivers ``zfs`` and ``btrfs`` are refused, so ``docker save`` and
          remove them first.
        - The upgrade gives members the files that root owns in their homes, if a
          container has had that home for writing. Move away any that must stay root's.
        - There are no ``docker-*.scope`` units for the repos' containers. Their cgroups
          are ``gpugate.slice/gpugate-REPO.slice/gpugate-view@REPO.service/jobs/ID``.
          Point any monitoring of your own there.
        - Values that YAML or gpugate used to misread are now refused, and ``playbooks/validate.yml``
          names each with its cause. They are a port such as ``22:22`` or with a leading
          zero, a weekday that does not match its date, ``gpu=0-3``, ``gpu=any``,
          a bare ``~`` as a folder, and a switch with no value.
        - Volumes may not have names longer than 255 characters. Remove those before
          the upgrade.
        - 'With layers read, ``gpugate_images_fail: strict`` may now fail an image
          whose GPU programs lack a library. Install the library, or set ``LD_LIBRARY_PATH``
          in the image.'
        - '``/var/lib/gpugate/ledger.json`` takes the place of ``grants.json``, ``loans.json``,
          ``pool.json`` and ``maintenance.json``. If you back up or watch single files,
          follow it.'
        - '``09:00-05:00`` is refused after a date and a space. Write ``09:00 UTC-05:00``.'
        - '``1M`` and ``30M`` are refused as lengths of time, in labels too. Write
          ``30m``.'
        - '``mknod``, ``--storage-opt size`` and ``docker build --cgroup-parent``
          fail in a repo. Leave them out.'
      bugfixes:
        - A card's load is that of its busiest engine, so a job that only encodes
          is not stopped as idle. A card that fell off the bus while the driver loaded
          is ``lost``. NVLink errors that are not fatal cordon nothing. More cards
          show their power.
        - A queued job is no longer lost to a prune, a full disk or a daemon that
          fails. It waits without a card while it could not start, is judged at its
          start as a member's start is, and leaves the queue with its member.
        - A run names the jobs that it stops, with ``--check`` too, and moves and
          drains a card in one write.
        - A slow or hung repo no longer delays another's starts or stops.
        - Missing or damaged state and a step of the clock stop no job. Time limits
          and loans act while ``/run`` is full.
        - 'Numbers are read as they were typed: ``060`` is 60, ``550.120`` needs no
          quotes, and ``24:00:00`` is a day.'
        - Preflight advises ext4 quotas only where the kernel has ``quota_v2``.
        - Testcontainers' reaper starts, and a daemon that is still starting is announced
          with its own API version.
        - What a job prints while it saves at a shutdown is in ``docker logs``. A
          start that would read a dataset that has been replaced is refused.
        - With layers read, each GPU program of an image is weighed with the libraries
          that it would load. A missing one gives ``gpu_unused``, and one that the
          program may not find gives ``unknown``. ``image_layers_info`` gains ``gpu_code.doubts``
          and ``cuda_copies[].loaded_by``.
        - '``docker wait`` on a queued job that never ran fails with the reason.'
        - '``driver.yml`` refuses before the drain if the packages would leave a host
          with no driver, and reboots only once the next kernel has a module that
          it can load. It respects apt''s priorities, and moves ``nvlink5`` and ``libnvsdm``
          with the driver.'
        - cuDNN 9.11 and later is ``incompatible`` below compute capability 7.5, and
          ``lowest_driver`` agrees with the verdict. Advice on slimming keeps the
          libraries, compilers and caches that a program uses.
      major_changes:
        - In the pool, a job chooses its card with ``gpugate.min-memory`` and ``gpugate.model``,
          shares one with ``gpugate.part``, and borrows idle ones with ``gpugate.preemptible``.
          ``parts``, ``cards_per_person`` and ``lend_idle`` are new.
        - The role ``host`` does all that ``site.yml`` does, and has defaults and
          an argument spec. Both take the tags ``preflight``, ``packages``, ``cards``,
          ``repos`` and ``grants``.
        - '``gpugate_notify`` posts to Slack, Mattermost or Discord when something
          needs you. The collection has alert rules for Prometheus and a dashboard
          for Grafana, and a card''s fault goes into the journal. The audit log gains
          the events ``fault`` and ``recover``, whose ``repo`` is empty.'
      minor_changes:
        - A container of the machine's own Docker that has a restart policy and publishes
          a repo's port is a listed problem.
        - A folder that is replaced from another machine is noticed within 30 s, where
          it was 2 s.
        - A repo may have 3,500 streams and waits open, and they never keep out ``docker
          ps``, ``stop``, ``kill`` or ``rm``.
        - A repo's ``acts_for_others`` names accounts, such as a hub's, that may set
          ``--label gpugate.for=NAME``. That container's use, turns and share are
          then that person's.
        - A repo's members take turns, a short job fills the gap before a large one,
          and ``gpugate queue`` and ``docker run`` give the latest start. The queue's
          table has new columns, and a row for each holder of a card.
        - A writable home on a local disk no longer needs ``nosuid,nodev``, and what
          a container's root writes there becomes the member's own.
        - Memory or load that no process accounts for keeps a card out of the pool,
          and is a listed problem. A desktop no longer blocks the pool or ``driver.yml``.
          ``gpu_info`` gains ``why_not_free``, and ``gpugate top`` a row for each
          MIG instance.
        - 'On XFS and Btrfs, image layers that several repos have are stored once.
          ``gpugate_share_layers: false`` turns that off.'
        - One repo may have several loans of one card.
        - The collection works on ansible-core 2.16 and later. It needed 2.19.
        - The fleet page opens with a tile for each host, which names who holds each
          card, or says that it is free, granted, drained or sick. Its long lists
          scroll.
        - The fleet's report takes any span, such as a calendar month, and gives card-hours
          by repo, person and host, as CSV too. Its page names everybody who holds
          a card and who waits. ``gpu_info`` takes ``since`` and ``until``.
        - Under ``translate``, ``--gpus all`` on the pool takes what is free, ``--gpus
          1`` prefers a card that nobody is using, and a repo whose own cards are
          lent or drained uses its share of the pool.
        - '``--label gpugate.attended=true`` keeps a place in the queue only while
          the command that started the container waits.'
        - '``examples/jupyterhub_config.py`` is a tested recipe for JupyterHub''s
          DockerSpawner.'
        - '``gpugate free`` shows the free cards and waiting jobs on every host where
          a member has a repo, and ``gpugate pick`` prints the address of the best
          one for ``docker -H``. They ask over SSH with the member''s own login. Set
          ``gpugate_ssh_address`` where members reach a host by another address than
          Ansible does.'
        - '``gpugate import`` copies images and volumes from the machine''s own Docker
          into a repo.'
        - '``gpugate list`` shows members the names of the containers that hold cards,
          where it showed short IDs.'
        - '``gpugate why`` tells why a job waits, left the queue or did not start,
          even after ``--rm``.'
        - '``gpugate`` has ``--version``, and completion for bash and zsh. As root,
          ``gpugate list`` names what a former member still runs.'
        - '``site.yml``, ``grants.yml`` and ``driver.yml`` only warn about a variable
          that they do not read.'
        - gpugate raises ``fs.inotify.max_user_instances`` to at least 8192 in the
          running kernel, so that daemons notice CDI specs.
        - gpugate sets ``nosuid,nodev`` on your own mounts in a workspace too, and
          ``uninstall.yml`` clears the set-id bits of the workspaces' files.
      release_summary: 'This release has safer defaults, a pool that shares and lends
        cards, notifications, and one entry role. To upgrade:


        1. Read the porting guide below, and declare the exceptions that you need.

        2. Run ``playbooks/validate.yml``, and correct what it refuses.

        3. Run ``site.yml`` while the repos are idle. Everything that was stored is
        kept, the queue too.


        ``docs/tasks/upgrades.md`` has the details.

        '
      security_fixes:
        - Repos stay apart while another tool flushes the firewall.
        - Each repo's daemon, and so every container and build, runs in a user namespace.
          A host account can no longer look into a container that has its uid, no
          device node of a container's works, and no build can leave its cgroup.
    fragments:
      - 2.0.0-ansible.yml
      - 2.0.0-features.yml
      - 2.0.0-fixes.yml
      - 2.0.0-free.yml
      - 2.0.0-hub.yml
      - 2.0.0-move-in.yml
      - 2.0.0-safer-defaults.yml
      - 2.0.0-upgrade.yml
      - 2.0.0-user-namespaces.yml
    modules:
      - description: Internal. Publish a host's GPUs, set up its repos, and grant
          the devices.
        name: converge
        namespace: ''
      - description: Internal. Tell which release a host runs, or take it out of release
          1.x.
        name: release
        namespace: ''
    objects:
      role:
        - description: Share a host's GPUs between its repos.
          name: host
          namespace: null
    plugins:
      filter:
        - description: Internal. Keep the lines of a report apart in a task's output.
          name: readable
          namespace: null
        - description: Internal. Read what the fleet's report is asked for.
          name: report_request
          namespace: null
      lookup:
        - description: Internal. List the inventory's other hosts, with their repos'
            members.
          name: fleet
          namespace: null
        - description: Internal. Make the files that a host lacks.
          name: shipment
          namespace: null
        - description: Internal. Collect the gpugate variables that a role reads.
          name: variables
          namespace: null
    release_date: '2026-12-31'

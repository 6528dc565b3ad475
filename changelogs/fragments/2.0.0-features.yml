---
major_changes:
  - >-
    ``gpugate_notify`` posts to Slack, Mattermost or Discord when something needs you. The collection has alert rules
    for Prometheus and a dashboard for Grafana, and a card's fault goes into the journal. The audit log gains the events
    ``fault`` and ``recover``, whose ``repo`` is empty.
  - >-
    In the pool, a job chooses its card with ``gpugate.min-memory`` and ``gpugate.model``, shares one with
    ``gpugate.part``, and borrows idle ones with ``gpugate.preemptible``. ``parts``, ``cards_per_person`` and
    ``lend_idle`` are new.
minor_changes:
  - >-
    A repo's members take turns, a short job fills the gap before a large one, and ``gpugate queue`` and ``docker run``
    give the latest start. The queue's table has new columns, and a row for each holder of a card.
  - >-
    ``gpugate why`` tells why a job waits, left the queue or did not start, even after ``--rm``.
  - >-
    One repo may have several loans of one card.
  - >-
    The fleet's report takes any span, such as a calendar month, and gives card-hours by repo, person and host, as CSV
    too. Its page names everybody who holds a card and who waits. ``gpu_info`` takes ``since`` and ``until``.
  - >-
    ``gpugate`` has ``--version``, and completion for bash and zsh. As root, ``gpugate list`` names what a former member
    still runs.
  - >-
    gpugate raises ``fs.inotify.max_user_instances`` to at least 8192 in the running kernel, so that daemons notice CDI
    specs.
  - >-
    A folder that is replaced from another machine is noticed within 30 s, where it was 2 s.
  - >-
    Under ``translate``, ``--gpus all`` on the pool takes what is free, ``--gpus 1`` prefers a card that nobody is
    using, and a repo whose own cards are lent or drained uses its share of the pool.
  - >-
    Memory or load that no process accounts for keeps a card out of the pool, and is a listed problem. A desktop no
    longer blocks the pool or ``driver.yml``. ``gpu_info`` gains ``why_not_free``, and ``gpugate top`` a row for each
    MIG instance.
  - >-
    ``site.yml``, ``grants.yml`` and ``driver.yml`` only warn about a variable that they do not read.
  - >-
    A repo may have 3,500 streams and waits open, and they never keep out ``docker ps``, ``stop``, ``kill`` or ``rm``.

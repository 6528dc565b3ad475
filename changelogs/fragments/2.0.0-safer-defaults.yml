---
breaking_changes:
  - >-
    People's own processes get no card, whether or not they are members. Those that have one open go on, and the run
    names them. List the exceptions in ``gpugate_shell_access``, such as accounts that run GPU services and your own on
    WSL, or set ``gpugate_host_shells: report``.
  - >-
    A port that ufw or firewalld closes is closed for repos too. Open the repos' ports there, as for a service on the
    host.
  - >-
    Link-local and cloud metadata addresses are refused to repos. Give jobs credentials of their own, or list the
    address in ``gpugate_link_local_access``.
  - >-
    A sick card is cordoned. Set ``gpugate_on_unhealthy: report`` to keep it in use.
  - >-
    A run that would remove a repo with running containers names them, and changes nothing. Add ``-e
    gpugate_allow_stop=true``, and each is stopped with its own stop timeout.
  - >-
    The host keeps a reserve of memory and disk. On a nearly full disk, pulls, loads and builds are refused. To change
    the reserve, set ``gpugate_disk_reserve``, or give ``gpugate.slice`` a drop-in with ``MemoryMax``.
  - >-
    Only root and members can read jobs' names and use, and the report's files have mode 0600. Make any other reader a
    member of a repo, and ``chmod`` a report that you publish.

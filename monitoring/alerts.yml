---
# Prometheus rules for the metrics of gpugate_metrics_file. docs/tasks/monitoring.md says how to load them.
groups:
  - name: gpugate
    rules:
      - alert: GpugateCardUnhealthy
        expr: gpugate_card_state{state=~"unhealthy|lost"} == 1
        labels:
          severity: critical
        annotations:
          summary: The card {{ $labels.card }} of {{ $labels.instance }} is {{ $labels.state }}.
          description: Run `gpugate list --detect` on the host for the cause and the cure.

      # A driver can be late at boot.
      - alert: GpugateCardUnreachable
        expr: gpugate_card_state{state=~"no_driver|driver_broken|absent"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The card {{ $labels.card }} of {{ $labels.instance }} is in the state {{ $labels.state }}.
          description: Run `gpugate list --detect` on the host for the cause and the cure.

      - alert: GpugateHandoverWaits
        expr: gpugate_grant_state{state=~"arriving|returning"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The handover of {{ $labels.device }} on {{ $labels.instance }} waits.
          description: Run `gpugate list` on the host for the jobs that are still on the card.

      - alert: GpugateLongWait
        expr: gpugate_pool_oldest_wait_seconds > 4 * 3600
        labels:
          severity: warning
        annotations:
          summary: A job of repo {{ $labels.repo }} on {{ $labels.instance }} has waited for over 4 hours.
          description: Run `gpugate queue` on the host for the reason.

      - alert: GpugateIdleReservation
        expr: gpugate_reservation_idle_seconds > 3 * 86400
        labels:
          severity: info
        annotations:
          summary: Repo {{ $labels.repo }} has left {{ $labels.device }} on {{ $labels.instance }} idle for over 3 days.
          description: The card could be lent, or put in the pool.

      - alert: GpugateStateUnreadable
        expr: gpugate_part_readable == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.part }} of {{ $labels.instance }} cannot be read.
          description: Run `gpugate list` on the host for the cause and the cure.

      - alert: GpugateProblems
        expr: gpugate_problems > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The host {{ $labels.instance }} has had problems for 30 minutes.
          description: Run `gpugate list --detect` on the host to see them.

      # The warden posts the notifications, so it cannot tell of its own end.
      - alert: GpugateWardenSilent
        expr: >-
          gpugate_check_timestamp_seconds
          unless gpugate_check_timestamp_seconds - gpugate_sample_timestamp_seconds < 300
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The warden of {{ $labels.instance }} no longer looks at the cards.
          description: Read `journalctl -u gpugate-warden` on the host.

      - alert: GpugateMetricsStale
        expr: time() - gpugate_check_timestamp_seconds > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The metrics of {{ $labels.instance }} are no longer written, so the other alerts are blind.
          description: Read `journalctl -u gpugate-metrics` on the host.

# Prometheus alert rules. The thresholds are starting points.
groups:
  - name: cache
    rules:
      - alert: CacheRedisUnhealthy
        # The share of time, so that a link that keeps dropping is caught too. A server that refuses
        # commands is "degraded", so it counts as well.
        expr: avg_over_time(cache_l2_state{state="connected"}[2m]) < 0.5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost all or part of Redis, or Redis refuses its commands, so the origin takes more load"

      - alert: CacheInvalidationsStuck
        expr: cache_invalidations_pending > 0 and on (job, instance) cache_l2_state{state="connected"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can't deliver invalidations, so other instances may serve old values"

      - alert: CacheFeedSilent
        expr: avg_over_time(cache_feed_state{state="silent"}[2m]) > 0.5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not hear PostgreSQL's changes, so its values last only max_lag and the database takes more load"

      - alert: CacheLoadsFailing
        expr: sum by (job, cache) (rate(cache_load_errors_total[5m])) / sum by (job, cache) (rate(cache_loads_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the loads of {{ $labels.cache }} fail"

      - alert: CacheOverStalenessBudget
        # The second test keeps a few samples from raising it.
        expr: |
          sum by (job, cache) (increase(cache_audit_mismatches_total[1h])) / sum by (job, cache) (increase(cache_audits_total[1h])) > 0.01
          and sum by (job, cache) (increase(cache_audit_mismatches_total[1h])) >= 20
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the hits of {{ $labels.cache }} are wrong: an invalidation is missing, or the TTL is too long"

      - alert: CacheWriteBehindStuck
        expr: cache_write_behind_backlog > 0 and rate(cache_write_behind_errors_total[1m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The buffer {{ $labels.buffer }} keeps failing to deliver its updates"

      - alert: CacheSwitchedOff
        expr: cache_enabled == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The cache of {{ $labels.instance }} is still switched off, so every call goes to the origin"

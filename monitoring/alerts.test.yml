# promtool test rules monitoring/alerts.test.yml
# Each rule gets a series that must raise it, and others that come close and must not.
rule_files: [alerts.yml]
tests:
  - name: Redis and invalidations
    interval: 1m
    input_series:
      - { series: 'cache_l2_state{instance="down", state="connected"}', values: 1 0x10 }
      - { series: 'cache_invalidations_pending{instance="down"}', values: 0+3x10 }
      - { series: 'cache_l2_state{instance="busy", state="connected"}', values: 1x10 }
      - { series: 'cache_invalidations_pending{instance="busy"}', values: 2x10 }
      - { series: 'cache_l2_state{instance="blip", state="connected"}', values: 1x8 0 1 }
      - { series: 'cache_invalidations_pending{instance="blip"}', values: 0x8 5 0 }
    alert_rule_test:
      - alertname: CacheRedisUnhealthy
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning, instance: down, state: connected }
            exp_annotations: { summary: "down has lost all or part of Redis, or Redis refuses its commands, so the origin takes more load" }
      - alertname: CacheInvalidationsStuck
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, instance: down }
            exp_annotations: { summary: "down can't deliver invalidations, so other instances may serve old values" }

  - name: The database's feed
    interval: 1m
    input_series:
      - { series: 'cache_feed_state{instance="deaf", state="silent"}', values: 0 1x10 }
      - { series: 'cache_feed_state{instance="blip", state="silent"}', values: 0x8 1 0 }
    alert_rule_test:
      - alertname: CacheFeedSilent
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, instance: deaf, state: silent }
            exp_annotations: { summary: "deaf does not hear PostgreSQL's changes, so its values last only max_lag and the database takes more load" }

  - name: Loads
    interval: 1m
    input_series:
      - { series: 'cache_loads_total{cache="sick"}', values: 0+100x10 }
      - { series: 'cache_load_errors_total{cache="sick"}', values: 0+6x10 }
      - { series: 'cache_loads_total{cache="well"}', values: 0+100x10 }
      - { series: 'cache_load_errors_total{cache="well"}', values: 0+4x10 }
      - { series: 'cache_loads_total{cache="idle"}', values: 7x10 }
      - { series: 'cache_load_errors_total{cache="idle"}', values: 7x10 }
    alert_rule_test:
      - alertname: CacheLoadsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, cache: sick }
            exp_annotations: { summary: Over 5% of the loads of sick fail }

  - name: Staleness
    interval: 1m
    input_series:
      - { series: 'cache_audits_total{cache="stale"}', values: 0+100x30 }
      - { series: 'cache_audit_mismatches_total{cache="stale"}', values: 0+2x30 }
      - { series: 'cache_audits_total{cache="fresh"}', values: 0+1000x30 }
      - { series: 'cache_audit_mismatches_total{cache="fresh"}', values: 0+2x30 }
      - { series: 'cache_audits_total{cache="few"}', values: 0+1x30 }
      - { series: 'cache_audit_mismatches_total{cache="few"}', values: 0 3x29 }
    alert_rule_test:
      - alertname: CacheOverStalenessBudget
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, cache: stale }
            exp_annotations:
              summary: "Over 1% of the hits of stale are wrong: an invalidation is missing, or the TTL is too long"

  - name: Write-behind
    interval: 15s
    input_series:
      - { series: 'cache_write_behind_backlog{buffer="stuck"}', values: 0+50x40 }
      - { series: 'cache_write_behind_errors_total{buffer="stuck"}', values: 0+1x40 }
      - { series: 'cache_write_behind_backlog{buffer="recovered"}', values: 50x40 }
      - { series: 'cache_write_behind_errors_total{buffer="recovered"}', values: 0+1x20 20x20 }
    alert_rule_test:
      - alertname: CacheWriteBehindStuck
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, buffer: stuck }
            exp_annotations: { summary: The buffer stuck keeps failing to deliver its updates }

  - name: The switch
    interval: 1m
    input_series:
      - { series: 'cache_enabled{instance="forgotten"}', values: 1 0x40 }
      - { series: 'cache_enabled{instance="briefly"}', values: 1x20 0x20 }
    alert_rule_test:
      - alertname: CacheSwitchedOff
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: forgotten }
            exp_annotations: { summary: "The cache of forgotten is still switched off, so every call goes to the origin" }

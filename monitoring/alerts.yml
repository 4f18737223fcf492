# Prometheus rules for the cache's metrics. docs/metrics.md says what to do about each.
groups:
  - name: cache
    rules:
      # A name that is younger than 15 minutes has had too few loads in the last hour to compare with.
      - alert: CacheLoadSurge
        expr: >
          sum by (job, name) (rate(cache_load_started_total[2m])) > 5
          and sum by (job, name) (rate(cache_load_started_total[2m]))
            > 5 * sum by (job, name) (rate(cache_load_started_total[1h]))
          and sum by (job, name) (cache_load_started_total offset 15m)
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} runs its origin five times as often as in the last hour"

      - alert: CacheLoadsFailing
        expr: >
          sum by (job, name) (rate(cache_load_failed_total[5m]))
            / sum by (job, name) (rate(cache_load_started_total[5m])) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over a quarter of the loads of {{ $labels.name }} fail, which old values may hide"

      - alert: CacheTurningCallersAway
        expr: sum by (job, name) (rate(cache_rejected_total[2m]) + rate(cache_timeouts_total[2m])) > 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Calls of {{ $labels.name }} are rejected or time out"

      - alert: CacheRedisDown
        expr: max by (job) (redis_breaker_open) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A pod cannot reach Redis, so it hears no invalidations"

      - alert: CacheRedisRefusing
        expr: sum by (job) (rate(redis_errors_total{outcome="refused"}[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Redis refuses the cache's calls; the pods' logs give the reason"

      - alert: CacheValuesUnusable
        expr: sum by (job, name) (rate(cache_uncacheable_total[5m]) + rate(cache_undecodable_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Values of {{ $labels.name }} are past a limit or do not decode"

      - alert: CacheBehindDatabase
        expr: max by (job) (cache_follow_lag_seconds) > 10
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A pod has not applied the followed database's writes for over 10 s"

      - alert: CacheWritesNotLogged
        expr: max by (job) (cache_follow_problems) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A watched table's triggers are broken or disabled; the pods' logs name it"

      - alert: CacheServingWrongValues
        expr: sum by (job, name) (increase(cache_differences_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Values of {{ $labels.name }} differed from the origin's, and nothing invalidated them"

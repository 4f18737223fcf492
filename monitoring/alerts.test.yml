# Each alert is silent before its fault and fires after it: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'cache_load_started_total{job="shop", name="price"}', values: 0+600x60 42000+6000x10 }
    alert_rule_test:
      - { alertname: CacheLoadSurge, eval_time: 60m }
      - alertname: CacheLoadSurge
        eval_time: 64m
        exp_alerts:
          - exp_labels: { job: shop, name: price, severity: warning }
            exp_annotations: { summary: "price runs its origin five times as often as in the last hour" }

  # A new name with a steady rate is no surge, at any age.
  - interval: 1m
    input_series:
      - { series: 'cache_load_started_total{job="shop", name="new"}', values: _x60 0+6000x60 }
    alert_rule_test:
      - { alertname: CacheLoadSurge, eval_time: 63m }
      - { alertname: CacheLoadSurge, eval_time: 68m }
      - { alertname: CacheLoadSurge, eval_time: 77m }

  - interval: 1m
    input_series:
      - { series: 'cache_load_started_total{job="shop", name="price"}', values: 0+10x30 }
      - { series: 'cache_load_failed_total{job="shop", name="price"}', values: 0+1x15 20+5x14 }
    alert_rule_test:
      - { alertname: CacheLoadsFailing, eval_time: 15m }
      - alertname: CacheLoadsFailing
        eval_time: 28m
        exp_alerts:
          - exp_labels: { job: shop, name: price, severity: warning }
            exp_annotations: { summary: "Over a quarter of the loads of price fail, which old values may hide" }

  - interval: 1m
    input_series:
      - { series: 'cache_rejected_total{job="shop", name="price"}', values: 0x10 600+600x10 }
      - { series: 'cache_timeouts_total{job="shop", name="price"}', values: 0+1x21 }
    alert_rule_test:
      - { alertname: CacheTurningCallersAway, eval_time: 10m }
      - alertname: CacheTurningCallersAway
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: shop, name: price, severity: critical }
            exp_annotations: { summary: "Calls of price are rejected or time out" }

  - interval: 1m
    input_series:
      - { series: 'redis_breaker_open{job="shop"}', values: 0x10 1x10 }
    alert_rule_test:
      - { alertname: CacheRedisDown, eval_time: 10m }
      - alertname: CacheRedisDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: "A pod cannot reach Redis, so it hears no invalidations" }

  - interval: 1m
    input_series:
      - { series: 'redis_errors_total{job="shop", outcome="refused"}', values: 0x10 1+1x10 }
    alert_rule_test:
      - { alertname: CacheRedisRefusing, eval_time: 10m }
      - alertname: CacheRedisRefusing
        eval_time: 18m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: "Redis refuses the cache's calls; the pods' logs give the reason" }

  - interval: 1m
    input_series:
      - { series: 'cache_uncacheable_total{job="shop", name="price"}', values: 0x40 }
      - { series: 'cache_undecodable_total{job="shop", name="price"}', values: 0x20 1+1x19 }
    alert_rule_test:
      - { alertname: CacheValuesUnusable, eval_time: 20m }
      - alertname: CacheValuesUnusable
        eval_time: 38m
        exp_alerts:
          - exp_labels: { job: shop, name: price, severity: warning }
            exp_annotations: { summary: "Values of price are past a limit or do not decode" }

  - interval: 1m
    input_series:
      - { series: 'cache_follow_lag_seconds{job="shop"}', values: 1x10 60+60x10 }
      - { series: 'cache_follow_problems{job="shop"}', values: 0x10 1x10 }
    alert_rule_test:
      - { alertname: CacheBehindDatabase, eval_time: 10m }
      - { alertname: CacheWritesNotLogged, eval_time: 10m }
      - alertname: CacheBehindDatabase
        eval_time: 13m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: "A pod has not applied the followed database's writes for over 10 s" }
      - alertname: CacheWritesNotLogged
        eval_time: 14m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: "A watched table's triggers are broken or disabled; the pods' logs name it" }

  - interval: 1m
    input_series:
      - { series: 'cache_differences_total{job="shop", name="price"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: CacheServingWrongValues, eval_time: 10m }
      - alertname: CacheServingWrongValues
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job: shop, name: price, severity: warning }
            exp_annotations: { summary: "Values of price differed from the origin's, and nothing invalidated them" }
      - { alertname: CacheServingWrongValues, eval_time: 30m }

# Alert rules for a scrape job named "kerncache". Workers go on without the cache, so none of these
# needs to wake anyone.
groups:
  - name: kerncache
    rules:
      - alert: KerncacheDown
        expr: up{job="kerncache"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so its workers compile everything."

      - alert: KerncacheDiskFull
        expr: kerncache_disk_full == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} stores nothing new. Free some space, or lower max_size."

      - alert: KerncacheDamagedValues
        expr: sum by (instance) (increase(kerncache_damaged_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found damaged values. Check its disk; run kerncache verify."

      - alert: KerncacheDatabaseSetAside
        expr: kerncache_damaged_databases > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} set a damaged database aside. Run kerncached --repair."

      - alert: KerncacheTooSmall
        expr: >
          sum by (instance) (increase(kerncache_written_bytes_total[6h])) > on (instance) kerncache_value_bytes
          and sum by (instance) (increase(kerncache_evictions_total[6h])) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} replaces all of its entries within hours. Raise max_size."

      - alert: KerncacheBucketDown
        expr: kerncache_remote_down == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the bucket. kerncache status says why."

      - alert: KerncacheBucketTampered
        expr: sum by (instance) (increase(kerncache_remote_rejected_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused objects: they are damaged, or signed with another secret."

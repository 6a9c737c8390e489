groups:
  - name: leakgauge
    rules:
      # A new client's counter may be above 0 when first scraped, which increase() would miss.
      - alert: LeakgaugeAlarm
        expr: >-
          increase(leakgauge_alarms_total[15m]) > 0
          or (leakgauge_alarms_total > 0 unless leakgauge_alarms_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.client }} passed the {{ $labels.rule }} rule"

      - alert: LeakgaugeBlocked
        expr: max by (client) (leakgauge_blocked) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.client }} is blocked, until an operator lifts that"

      - alert: LeakgaugeQuotaSpent
        expr: leakgauge_quota_remaining == 0
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.client }} has spent its quota"

      - alert: LeakgaugeRefusals
        expr: sum by (client) (rate(leakgauge_requests_total{outcome!="ok"}[5m])) > 0.5
        for: 5m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.client }} keeps being refused"

      - alert: LeakgaugeUnwatched
        expr: up{job="leakgauge"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The service cannot be scraped, so no alarm would be seen"

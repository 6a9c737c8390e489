apiVersion: 1
datasources:
  - name: Prometheus
    uid: leakgauge-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    isDefault: true
    jsonData:
      timeInterval: 2s

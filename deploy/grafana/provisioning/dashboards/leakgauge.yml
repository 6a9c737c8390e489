apiVersion: 1
providers:
  - name: leakgauge
    type: file
    options:
      path: $DASHBOARDS

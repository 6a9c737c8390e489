# The configuration that local.sh runs. It scrapes with the operator's secret, so its data tells who
# is a member. Do not give it to a Prometheus that has no password.
global:
  scrape_interval: 2s
  evaluation_interval: 2s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: leakgauge
    authorization:
      # A link to the operator's secret. The service makes it, and only its user can read that.
      credentials_file: /tmp/leakgauge-metrics.token
    static_configs:
      - targets: ["127.0.0.1:9464"]

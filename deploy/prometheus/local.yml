# For a service on this machine, with its default addresses. It has no secret, so it gets only the
# counters of traffic, which need no password. For matches, alarms and blocks, run local.sh.
global:
  scrape_interval: 2s
  evaluation_interval: 2s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: leakgauge
    static_configs:
      - targets: ["127.0.0.1:9464"]

# For a service on this machine, with its default addresses.
global:
  scrape_interval: 2s
  evaluation_interval: 2s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: leakgauge
    static_configs:
      - targets: ["127.0.0.1:9464"]

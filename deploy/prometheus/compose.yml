global:
  scrape_interval: 2s
  evaluation_interval: 2s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: leakgauge
    authorization:
      credentials_file: metrics-token
    static_configs:
      - targets: ["service:9464"]

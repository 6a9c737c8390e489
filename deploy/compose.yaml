# The default secrets are public examples. Set your own before serving anything private.
name: leakgauge

x-leakgauge: &leakgauge
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args: [EXTRAS]
  init: true

x-client: &client
  <<: *leakgauge
  profiles: [client]
  depends_on:
    service:
      condition: service_healthy

x-secrets:
  auditor: &auditor-key ${LEAKGAUGE_AUDITOR_KEY:-example-auditor-key}
  ordinary: &ordinary-key ${LEAKGAUGE_ORDINARY_KEY:-example-ordinary-key}
  metrics: &metrics-token ${LEAKGAUGE_METRICS_TOKEN:-example-metrics-token}

services:
  service:
    <<: *leakgauge
    command:
      - sh
      - -c
      - >-
        leakgauge-service train --data fashion-mnist --arch mlp --out target
        && exec leakgauge-service serve target --config /etc/leakgauge/service.toml
        --http 0.0.0.0:8080
    environment:
      LEAKGAUGE_AUDITOR_KEY: *auditor-key
      LEAKGAUGE_ORDINARY_KEY: *ordinary-key
      LEAKGAUGE_METRICS_TOKEN: *metrics-token
    volumes:
      - ./service.toml:/etc/leakgauge/service.toml:ro
      - service-data:/data
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080", "127.0.0.1:9464:9464"]
    stop_grace_period: 40s

  prometheus:
    image: prom/prometheus:v3.5.0
    # Never read. A changed environment makes Compose replace the container; a config does not.
    environment:
      LEAKGAUGE_METRICS_TOKEN: *metrics-token
    volumes:
      - ./prometheus/compose.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
    configs:
      - source: metrics-token
        target: /etc/prometheus/metrics-token
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      DASHBOARDS: /etc/grafana/dashboards
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/exposure.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

  auditor:
    <<: *client
    command:
      - sh
      - -ec
      - |
        leakgauge rank --data fashion-mnist --arch mlp --out refs
        for method in lira imia-simba; do
          leakgauge attack --target service:50051 --references refs --method $$method \
            --top 500 --fpr 1% --out $$method --overwrite
        done
        leakgauge report lira imia-simba --truth /owner/target/membership.csv --out report
    environment:
      LEAKGAUGE_API_KEY: *auditor-key
    volumes:
      - client-data:/data
      - service-data:/owner:ro

  ordinary:
    <<: *client
    command: [leakgauge, traffic, --target, "service:50051"]
    environment:
      LEAKGAUGE_API_KEY: *ordinary-key

configs:
  metrics-token:
    content: *metrics-token

volumes:
  service-data:
  client-data:

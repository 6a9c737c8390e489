# It needs four secrets, from the environment or from deploy/.env.
# See docs/reference/monitoring.md#docker-and-grafana.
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
  auditor: &auditor-key ${LEAKGAUGE_AUDITOR_KEY:?make the secrets with sh deploy/make-secrets.sh}
  ordinary: &ordinary-key ${LEAKGAUGE_ORDINARY_KEY:?make the secrets with sh deploy/make-secrets.sh}
  metrics: &metrics-token ${LEAKGAUGE_METRICS_TOKEN:?make the secrets with sh deploy/make-secrets.sh}
  grafana: &grafana-password ${LEAKGAUGE_GRAFANA_PASSWORD:?make the secrets with sh deploy/make-secrets.sh}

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
    # Its data tells who is a member, and on Linux any user can reach a container's own address.
    # So it listens only on the loopback of Grafana's network, and Grafana asks for a login.
    network_mode: service:grafana
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    # Never read. A changed environment makes Compose replace the container; a config does not.
    environment:
      LEAKGAUGE_METRICS_TOKEN: *metrics-token
    volumes:
      - ./prometheus/compose.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
    configs:
      - source: metrics-token
        target: /etc/prometheus/metrics-token

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      PROMETHEUS_URL: http://127.0.0.1:9090
      DASHBOARDS: /etc/grafana/dashboards
      GF_SECURITY_ADMIN_PASSWORD: *grafana-password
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

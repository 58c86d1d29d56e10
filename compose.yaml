# docker compose up --build                   Lastword, Prometheus and Grafana
# docker compose --profile demo up --build    the same, with traffic to look at
name: lastword

x-lastword: &lastword
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  lastword:
    <<: *lastword
    command: [serve]
    environment:
      # `drill` answers only under the demo profile.
      LASTWORD_UPSTREAM: drill=http://drill:8090 ${LASTWORD_UPSTREAM:-}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["lastword-data:/data"]
    # Time for replies in flight to finish. Docker's own 10 s would cut them.
    stop_grace_period: 40s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus-data:/prometheus

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    depends_on: [prometheus]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:-admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/outcomes.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-data:/var/lib/grafana

  drill:
    <<: *lastword
    profiles: [demo]
    command: [drill, --host, 0.0.0.0, --port, "8090"]
    healthcheck: {disable: true}

  traffic:
    <<: *lastword
    profiles: [demo]
    command: [demo, --proxy, "http://lastword:8080"]
    healthcheck: {disable: true}
    depends_on:
      lastword: {condition: service_healthy}
      drill: {condition: service_started}

volumes:
  lastword-data:
  prometheus-data:
  grafana-data:

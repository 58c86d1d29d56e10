# docker compose up --build                   Lastword, Prometheus and Grafana
# docker compose --profile demo up --build    the same, with traffic to look at
# LASTWORD_POSTGRES_PASSWORD=… docker compose --profile postgres up --build    with PostgreSQL
# docker compose exec lastword lastword token    the token that the pages ask for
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
      # A profile can't change this service, so the password is what selects PostgreSQL.
      LASTWORD_DATABASE: ${LASTWORD_DATABASE:-${LASTWORD_POSTGRES_PASSWORD:+postgresql://lastword@postgres/lastword}}
      PGPASSWORD: ${LASTWORD_POSTGRES_PASSWORD:-}
      # Passed on if they are set.
      LASTWORD_ACCESS_TOKENS:
      LASTWORD_MODEL:
      LASTWORD_UPSTREAM:
      OTEL_EXPORTER_OTLP_ENDPOINT:
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
      GEMINI_API_KEY:
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - lastword-data:/data
      - ./deploy/lastword.toml:/data/lastword.toml:ro
    depends_on:
      postgres: {condition: service_healthy, required: false}
    # Time for replies in flight to finish. Docker's own 10 s would cut them.
    stop_grace_period: 40s

  postgres:
    image: postgres:17.6-alpine
    profiles: [postgres]
    restart: unless-stopped
    environment:
      POSTGRES_USER: lastword
      POSTGRES_DB: lastword
      POSTGRES_PASSWORD: ${LASTWORD_POSTGRES_PASSWORD:-}
    healthcheck:
      # Over TCP, because the server that prepares a new volume listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, lastword]
      interval: 5s
      start_period: 30s
    volumes: ["postgres-data:/var/lib/postgresql/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    environment:
      LASTWORD_ACCESS_TOKENS:
    entrypoint: # With tokens set, /metrics needs one, and Prometheus's config reads no variables.
      - sh
      - -ec
      - |
        umask 077
        cp /etc/prometheus/*.yml /tmp
        set -- $$(echo "$$LASTWORD_ACCESS_TOKENS" | tr , ' ')
        [ -z "$$1" ] || echo "    authorization: {credentials: '$$1'}" >> /tmp/prometheus.yml
        exec prometheus --config.file=/tmp/prometheus.yml --storage.tsdb.path=/prometheus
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
      GRAFANA_ADMIN_PASSWORD:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/outcomes.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    entrypoint: # With no password given, admin gets one that nobody knows. Viewing needs none.
      - sh
      - -c
      - GF_SECURITY_ADMIN_PASSWORD="$${GRAFANA_ADMIN_PASSWORD:-$$(head -c 24 /dev/urandom | base64)}" exec /run.sh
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
  postgres-data:
  prometheus-data:
  grafana-data:

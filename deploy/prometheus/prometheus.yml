global:
  # Grafana's data source repeats this as timeInterval.
  scrape_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # The rules look for this job's name. Keep it last: compose.yaml adds its `authorization`.
  - job_name: lastword
    static_configs:
      - targets: ["lastword:8080"]

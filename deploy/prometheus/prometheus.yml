global:
  # Grafana's data source repeats this as timeInterval.
  scrape_interval: 15s

scrape_configs:
  - job_name: lastword
    static_configs:
      - targets: ["lastword:8080"]

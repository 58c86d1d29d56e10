apiVersion: 1

providers:
  - name: Lastword
    type: file
    options:
      path: /etc/grafana/dashboards

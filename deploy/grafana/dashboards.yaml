apiVersion: 1
providers:
  - {name: neurorad, type: file, options: {path: /etc/grafana/dashboards}}

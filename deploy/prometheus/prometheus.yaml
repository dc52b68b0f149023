# For Compose. In a cluster, the chart's ServiceMonitor sets the same labels.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yaml]
scrape_configs:
  - job_name: neurorad
    static_configs:
      - targets: ["gateway:9100", "preprocessing:9100", "segmentation:9100", "features:9100", "classification:9100"]
        labels: {installation: compose}
    relabel_configs:
      - {source_labels: [__address__], regex: "(.*):.*", target_label: component}

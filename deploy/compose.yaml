# The five services with Prometheus and Grafana, published on loopback only.
#   export NEURORAD_TOKENS=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up --build
name: neurorad

x-settings: &settings
  NEURORAD_HOST: 0.0.0.0
  NEURORAD_PORT: 8100
  NEURORAD_METRICS_PORT: 9100
  NEURORAD_LOG_FORMAT: json
  NEURORAD_TLS_CERT: /tls/tls.crt
  NEURORAD_TLS_KEY: /tls/tls.key
  NEURORAD_TLS_CA: /tls/ca.crt

x-service: &service
  image: neurorad:compose
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 35s
  environment: *settings
  volumes: ["tls:/tls:ro", /tmp]
  depends_on:
    certificates: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9100/readyz')"]
    interval: 10s
    start_period: 2m

services:
  # Each `up` makes a new set, which running services take up. The authority's key is thrown away.
  certificates:
    image: neurorad:compose
    build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
    user: "0"
    network_mode: none
    entrypoint: [sh, /certificates.sh, /tls, "10001", preprocessing, segmentation, features, classification]
    volumes: ["tls:/tls", "./certificates.sh:/certificates.sh:ro"]

  gateway:
    <<: *service
    command: [serve, gateway]
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:18000:18000"]
    volumes: ["tls:/tls:ro", /tmp, "jobs:/var/lib/neurorad"]
    environment:
      <<: *settings
      NEURORAD_PORT: 8000
      NEURORAD_GRPC_PORT: 18000
      NEURORAD_TOKENS: ${NEURORAD_TOKENS:?set it to the output of openssl rand -hex 24}
      NEURORAD_PREPROCESSING_ADDRESS: preprocessing:8100
      NEURORAD_SEGMENTATION_ADDRESS: segmentation:8100
      NEURORAD_FEATURES_ADDRESS: features:8100
      NEURORAD_CLASSIFICATION_ADDRESS: classification:8100
  preprocessing: {<<: *service, command: [serve, preprocessing]}
  segmentation: {<<: *service, command: [serve, segmentation]}
  features: {<<: *service, command: [serve, features]}
  classification: {<<: *service, command: [serve, classification]}

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
      - metrics:/prometheus

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer; no metric says anything of a patient
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/neurorad.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/neurorad.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/neurorad.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/neurorad.json:ro

volumes:
  jobs:
  tls:
  metrics:

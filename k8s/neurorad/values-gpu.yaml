# Segmentation on GPU nodes, and the rest on CPU nodes.
# Needs NVIDIA's GPU Operator, the Prometheus Operator, KEDA and metrics-server.

jobs: {enabled: false} # several gateways need the store of values-production.yaml; give that file after this one

defaults:
  autoscaling: {enabled: true, minReplicas: 2, maxReplicas: 8}
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  settings:
    retry_s: 180 # with one GPU, requests wait while its pod is replaced

services:
  gateway:
    settings:
      max_requests: 32
  segmentation:
    image: {suffix: -gpu}
    settings:
      device: cuda
      workers: 4 # concurrent studies share a batch
      max_requests: 64
      stuck_s: 60
    autoscaling: {enabled: false}
    resources:
      requests: {cpu: 2, memory: 4Gi}
      limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 1}
    # The old pod goes first, since a surge would wait forever for a spare GPU.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    runtimeClassName: nvidia
    nodeSelector: {nvidia.com/gpu.present: "true"}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

keda:
  enabled: true
  prometheusUrl: http://prometheus-operated.monitoring.svc:9090
  callsPerReplica: 5

monitoring:
  serviceMonitor: {enabled: true}
  rules: {enabled: true}
  dashboard: {enabled: true}

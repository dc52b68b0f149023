{{- define "neurorad.monitoringMetadata" -}}
name: {{ include "neurorad.name" (first .) }}
labels: {{- include "neurorad.labels" (first .) | fromYaml | merge (deepCopy (last .).labels) | toYaml | nindent 2 }}
{{- end }}
{{- $installation := include "neurorad.installation" . }}
{{- with .Values.monitoring.serviceMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "neurorad.monitoringMetadata" (list $ .) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "neurorad.selector" $ | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: neurorad}
        - {action: replace, targetLabel: installation, replacement: {{ $installation }}}
        - action: replace
          targetLabel: component
          sourceLabels: [__meta_kubernetes_service_label_app_kubernetes_io_component]
{{- end }}{{ end }}
{{- with .Values.monitoring.rules }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "neurorad.monitoringMetadata" (list $ .) | nindent 2 }}
spec:
  {{- $.Files.Get "files/rules.yaml" | replace `job="neurorad"` (printf `job="neurorad", installation="%s"` $installation) | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "neurorad.monitoringMetadata" (list $ .) | nindent 2 }}
data:
  neurorad.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}{{ end }}

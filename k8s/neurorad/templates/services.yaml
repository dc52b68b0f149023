{{- $all := include "neurorad.services" . | fromYaml }}
{{- with $all.gateway }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "neurorad.name" $ }}
  labels: {{- include "neurorad.labels" $ | nindent 4 }}
  {{- with $.Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $.Values.service.type }}
  selector: {{- toYaml .selector | nindent 4 }}
  ports:
    {{- range .ports }}
    - {name: {{ .name }}, port: {{ .port }}, targetPort: {{ .name }}{{ if eq .name "grpc" }}, appProtocol: kubernetes.io/h2c{{ end }}}
    {{- end }}
{{- end }}
{{- range $all }}
---
# Headless, so that the gateway and Prometheus see each pod. The gateway knows a pod before it is ready, and asks it.
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- toYaml .selector | nindent 4 }}
  ports:
    {{- range .ports }}
    - {name: {{ .name }}, port: {{ .port }}}
    {{- end }}
    - {name: metrics, port: {{ .metricsPort }}}
{{- end }}

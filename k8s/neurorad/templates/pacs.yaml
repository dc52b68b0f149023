{{- $gateway := (include "neurorad.services" . | fromYaml).gateway }}
{{- $name := include "neurorad.name" . }}
{{- with .Values.pacs.settings }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-pacs
  labels: {{- toYaml $gateway.labels | nindent 4 }}
data:
  settings.yaml: {{ toYaml . | quote }}
{{- end }}
{{- if and (include "neurorad.onVolume" .) (not .Values.jobs.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-jobs
  labels: {{- toYaml $gateway.labels | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep} # it may hold results that are still owed, and the audit trail
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ .Values.jobs.volume.size }}}
  {{- with .Values.jobs.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.pacs.dicom }}{{ if .enabled }}
---
# Apart from the API's Service, since a PACS calls it directly. No probe uses this port.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-dicom
  labels: {{- include "neurorad.labels" $ | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .serviceType }}
  {{- if ne .serviceType "ClusterIP" }}
  externalTrafficPolicy: Local # or the gateway would see a node's address, and not the sender's
  {{- end }}
  selector: {{- toYaml $gateway.selector | nindent 4 }}
  ports:
    - {name: dicom, port: {{ .port }}, targetPort: dicom}
{{- end }}{{ end }}

{{- /* Values that are each valid, but would install something that cannot work. */}}
{{- with .Values.models }}
  {{- if and .url .existingClaim }}
    {{- fail "Set models.url or models.existingClaim, not both." }}
  {{- end }}
  {{- if and .digests (not (or .url .existingClaim)) }}
    {{- fail "models.digests needs models.url or models.existingClaim, where those bundles are." }}
  {{- end }}
  {{- if and .url $.Values.networkPolicy.enabled (not $.Values.networkPolicy.egress) }}
    {{- fail "models.url needs a rule in networkPolicy.egress that lets the pods reach it." }}
  {{- end }}
{{- end }}
{{- if and .Values.keda.enabled (not .Values.keda.prometheusUrl) }}
  {{- fail "keda.enabled needs keda.prometheusUrl." }}
{{- end }}
{{- range $component, $service := include "neurorad.services" . | fromYaml }}
  {{- if and $service.keda $service.autoscaling.enabled }}
    {{- fail "KEDA scales segmentation, so set services.segmentation.autoscaling.enabled to false." }}
  {{- end }}
  {{- if and (hasKey ($service.resources.limits | default dict) "nvidia.com/gpu") (or (ne $component "segmentation") (ne $service.settings.device "cuda")) }}
    {{- fail (printf "services.%s would hold a GPU that it may not use; give one to segmentation only, with settings.device cuda." $component) }}
  {{- end }}
{{- end }}

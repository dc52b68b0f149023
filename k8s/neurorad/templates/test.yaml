{{- with (include "neurorad.services" . | fromYaml).gateway }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "neurorad.name" $ }}-test
  labels:
    {{- include "neurorad.labels" $ | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
spec:
  {{- include "neurorad.pod" (list $ .) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: predict
      {{- include "neurorad.container" (list $ .) | nindent 6 }}
      command: [python, -c, {{ $.Files.Get "files/predict.py" | quote }}]
      args:
        - /etc/neurorad/auth/tokens
        - http://{{ include "neurorad.name" $ }}:{{ (index .ports 0).port }}
        - grpc://{{ include "neurorad.name" $ }}:{{ (index .ports 1).port }}
      resources:
        requests: {cpu: 50m, memory: 512Mi}
        limits: {cpu: 1, memory: 2Gi}
      volumeMounts:
        - {name: scratch, mountPath: /tmp}
        - {name: auth, mountPath: /etc/neurorad/auth, readOnly: true}
  volumes:
    - {name: scratch, emptyDir: {}}
    - name: auth
      secret: {secretName: {{ include "neurorad.tokenSecret" $ }}, defaultMode: 0440}
{{- end }}

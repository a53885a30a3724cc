apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lifeboat.metadata" . | nindent 2 }}
data:
  policy.yaml: |
    {{- toYaml .Values.policy | nindent 4 }}
  {{- with .Values.webhook.template }}
  webhook.j2: {{ toJson . }}
  {{- end }}

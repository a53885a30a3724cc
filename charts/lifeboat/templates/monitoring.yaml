{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "lifeboat.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lifeboat.labelsWith" (list . .Values.monitoring.labels) | nindent 4 }}
spec:
  endpoints:
    # Keeps the `namespace` of a workload from being renamed to `exported_namespace`.
    - {port: http, honorLabels: true}
  selector:
    matchLabels:
      {{- include "lifeboat.selector" . | nindent 6 }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "lifeboat.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lifeboat.labelsWith" (list . .Values.monitoring.labels) | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "\"docs/runbook.md#" (printf "%s#" (.Values.monitoring.runbookUrl | default "docs/runbook.md") | quote | trimSuffix "\"") | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lifeboat.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  lifeboat.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}

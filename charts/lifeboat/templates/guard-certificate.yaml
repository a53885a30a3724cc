{{- /* It makes the Secret before the pods start, and sets the caBundle and the path once the webhook exists. */}}
{{- if include "lifeboat.guards" . }}
{{- $tokenOnly := (.Values.evictionGuard.certManager).enabled }}
{{- $guard := printf "%s-guard" (include "lifeboat.name" .) }}
{{- $name := printf "%s-cert" (include "lifeboat.name" .) }}
{{- $labels := include "lifeboat.labels" . | fromYaml | toJson }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade,post-install,post-upgrade,post-rollback" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ $labels }}
  annotations: {{ toJson $hook }}
{{- if .Values.rbac.create }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{ $labels }}
  annotations: {{ toJson $hook }}
rules:
  {{- if eq $kind "Role" }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- /* OpenShift lets only someone who may delete an object give it an owner. */}}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ if not $tokenOnly }}{{ $guard }}, {{ end }}{{ $guard }}-token]
    verbs: [get, patch, delete]
  - {apiGroups: [""], resources: [services], resourceNames: [{{ $guard }}], verbs: [get]}
  {{- else }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $guard }}]
    verbs: [get, patch]
  {{- /* An earlier release's webhook is of this kind, and a tool that does not prune would leave it. */}}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ $guard }}]
    verbs: [get, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{ $labels }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ $labels }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 240
  template:
    metadata:
      {{- include "lifeboat.jobPodMetadata" . | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      {{- include "lifeboat.pod" . | nindent 6 }}
      containers:
        - {{ include "lifeboat.container" . | nindent 10 | trim }}
          args: [guard-certificate, {{ $guard }}, --namespace={{ .Release.Namespace }}{{ if $tokenOnly }}, --token-only{{ end }}]
{{- end }}

{{/* It leaves room for suffixes such as -dashboard. */}}
{{- define "lifeboat.name" -}}
{{- $app := .Values.nameOverride | default "lifeboat" }}
{{- $name := contains $app .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $app) }}
{{- .Values.fullnameOverride | default $name | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "lifeboat.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "lifeboat.name" .) }}
{{- end }}

{{- define "lifeboat.selector" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default "lifeboat" | quote }}
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* Takes the root and some further labels. Nothing can replace those that the selector has. */}}
{{- define "lifeboat.labelsWith" -}}
{{- $root := first . }}
{{- $version := dict "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $selector := include "lifeboat.selector" $root | fromYaml }}
{{- mergeOverwrite $version ($root.Values.commonLabels | default dict) (last . | default dict) $selector | toYaml }}
{{- end }}

{{- define "lifeboat.labels" -}}
{{ include "lifeboat.labelsWith" (list . dict) }}
{{- end }}

{{/* A Job's pod lacks the instance label, or the Services and the budget would take it for a replica. */}}
{{- define "lifeboat.jobPodMetadata" -}}
labels: {{ omit (include "lifeboat.labelsWith" (list . .Values.podLabels) | fromYaml) "app.kubernetes.io/instance" | toJson }}
annotations: {{ .Values.podAnnotations | default dict | toJson }}
{{- end }}

{{/* The metadata of a namespaced object named after the release. */}}
{{- define "lifeboat.metadata" -}}
name: {{ include "lifeboat.name" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "lifeboat.labels" . | nindent 2 }}
{{- end }}

{{/* OpenShift gives each namespace its own range of users, and refuses a pod that asks for the image's. */}}
{{- define "lifeboat.podSecurity" -}}
{{- $default := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- $context := deepCopy (.Values.securityContext | default $default) }}
{{- range $key := list "runAsUser" "runAsGroup" }}
{{- if and (include "lifeboat.isOpenShift" $) (eq (get $context $key | int) 65532) }}{{ $context = omit $context $key }}{{ end }}
{{- end -}}
securityContext:
  {{- toYaml $context | nindent 2 }}
{{- end }}

{{/* What the controller's pod and the Jobs' share. `helm upgrade --reuse-values` can leave out the security contexts. */}}
{{- define "lifeboat.pod" -}}
{{ include "lifeboat.podSecurity" . }}
{{- with .Values.dnsPolicy }}
dnsPolicy: {{ . }}
{{- end }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "dnsConfig" }}
{{- with index $.Values $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "lifeboat.container" -}}
name: lifeboat
{{- with .Values.image }}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext:
  {{- with .Values.containerSecurityContext }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  {{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{/* On the host's network, 8080 is often taken, and 10250 is the kubelet's. */}}
{{- define "lifeboat.metricsPort" -}}
{{ .Values.metricsPort | default (empty .Values.hostNetwork | ternary 8080 10271) }}
{{- end }}

{{- define "lifeboat.guardPort" -}}
{{- $port := (.Values.evictionGuard).port | default 10250 | int }}
{{- and (not (empty .Values.hostNetwork)) (eq $port 10250) | ternary 10270 $port }}
{{- end }}

{{/* The agent's values with their defaults, which `helm upgrade --reuse-values` leaves out. */}}
{{- define "lifeboat.agentValues" -}}
{{- $resources := dict "requests" (dict "cpu" "5m" "memory" "16Mi") "limits" (dict "memory" "64Mi") }}
{{- $values := dict "hostNetwork" true "priorityClassName" "system-node-critical" "resources" $resources }}
{{- range $key, $value := .Values.agent }}{{ $_ := set $values $key $value }}{{ end }}
{{- set $values "nodeSelector" (merge (deepCopy ($values.nodeSelector | default dict)) (dict "kubernetes.io/os" "linux")) | toYaml }}
{{- end }}

{{/* Each of the rest is "true" or empty. `helm upgrade --reuse-values` can leave out the values that they read. */}}
{{- define "lifeboat.hasAgents" -}}
{{- if (.Values.agent).enabled }}true{{ end }}
{{- end }}

{{- define "lifeboat.isOpenShift" -}}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- end }}

{{- define "lifeboat.guards" -}}
{{- if and (.Values.evictionGuard).enabled (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{- define "lifeboat.triesPods" -}}
{{- if and .Values.rbac.create (ne (toString .Values.rbac.dryRunPods) "false") (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{- define "lifeboat.reserves" -}}
{{- $any := false }}
{{- range (.Values.policy).rules }}{{ $any = or $any .reserveCapacity }}{{ end }}
{{- if and $any (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{- if .Values.crd.install }}
{{- /* A template, since Helm never upgrades what is in crds/. */}}
{{- range .Files.Get "files/crd.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- $isAgents := eq $crd.spec.names.kind "AgentReport" }}
{{- if or (not $isAgents) (include "lifeboat.hasAgents" $) }}
{{- /* The records outlive an uninstall, and Kubernetes cannot give a pod back from a holder whose kind it no longer knows. */}}
{{- if not $isAgents }}{{ $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}{{ end }}
{{- with $.Values.commonLabels }}{{ $_ := set $crd.metadata "labels" . }}{{ end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.crd.install }}
{{- /* A template, since Helm never upgrades what is in crds/. */}}
{{- range .Files.Get "files/crd.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- /* The records outlive an uninstall, and Kubernetes cannot give a pod back from a holder whose kind it no longer knows. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- with $.Values.commonLabels }}{{ $_ := set $crd.metadata "labels" . }}{{ end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

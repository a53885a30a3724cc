{{- /* GKE refuses pods of the critical classes in a namespace that has no quota for them. Elsewhere this changes nothing. */}}
{{- $classes := list .Values.priorityClassName }}
{{- if include "lifeboat.hasAgents" . }}{{ $classes = append $classes (include "lifeboat.agentValues" . | fromYaml).priorityClassName }}{{ end }}
{{- $critical := list }}
{{- range $classes | uniq }}{{ if hasPrefix "system-" (. | default "") }}{{ $critical = append $critical . }}{{ end }}{{ end }}
{{- if and $critical (ne .Release.Namespace "kube-system") }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "lifeboat.metadata" . | nindent 2 }}
spec:
  hard:
    {{- /* This is far more than a cluster has nodes, so that it limits nothing. */}}
    pods: 1M
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $critical }}}
{{- end }}

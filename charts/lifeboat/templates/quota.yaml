{{- /* GKE refuses pods of the critical classes in a namespace that has no quota for them. */}}
{{- if and .Values.gcp.subscription (hasPrefix "system-" .Values.priorityClassName) (ne .Release.Namespace "kube-system") }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "lifeboat.metadata" . | nindent 2 }}
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}

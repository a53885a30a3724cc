{{- /* It runs once the controller and its roles are gone, so nothing can mark a node again. */}}
{{- if and .Values.cleanup.enabled .Values.rbac.create }}
{{- $lease := ternary "lifeboat-dry-run" "lifeboat" .Values.dryRun }}
{{- $name := printf "%s-cleanup" (include "lifeboat.name" .) }}
{{- $labels := include "lifeboat.labels" . | fromYaml | toJson }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ $labels }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ $labels }}
  annotations: {{ toJson $hook }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $lease }}, {{ $lease }}-standby, {{ $lease }}-notes, {{ $lease }}-machines, {{ $lease }}-policy{{ if not .Values.dryRun }}, lifeboat-pause{{ end }}]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ $labels }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- if not .Values.dryRun }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
  annotations: {{ toJson $hook }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [lifeboat.sh], resources: [podholders], verbs: [list, delete]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [list, patch]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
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
      {{- /* Every node that it could run on may be one that Lifeboat cordoned. */}}
      {{- $cordon := dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" "effect" "NoSchedule" }}
      {{- $values := set (deepCopy .Values) "tolerations" (append .Values.tolerations $cordon) }}
      {{- include "lifeboat.pod" (dict "Values" $values "Capabilities" .Capabilities) | nindent 6 }}
      containers:
        - {{ include "lifeboat.container" . | nindent 10 | trim }}
          args: [release, {{ if not .Values.dryRun }}--all, --reason=Lifeboat was uninstalled, {{ end }}--remove-leases={{ .Release.Namespace }}/{{ $lease }}]
{{- end }}

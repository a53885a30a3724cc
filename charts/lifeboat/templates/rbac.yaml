{{- if .Values.rbac.create }}
{{- $name := include "lifeboat.name" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, replicationcontrollers], verbs: [get]}
  - {apiGroups: [""], resources: [resourcequotas, services], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains/status], verbs: [patch]}
  {{- if or .Values.rbac.rollouts (.Values.evictionGuard).enabled }}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}
  {{- end }}
  {{- if or .Values.rbac.ingresses (.Values.evictionGuard).enabled }}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}
  {{- end }}
  {{- range .Values.rbac.otherOwners }}
  - {apiGroups: [{{ quote .apiGroup }}], resources: [{{ printf "%s/scale" .resource | quote }}], verbs: [get]}
  {{- end }}
  {{- if include "lifeboat.holds" . }}
  - {apiGroups: [lifeboat.sh], resources: [podholders], verbs: [get, list, create, delete]}
  {{- end }}
  {{- if include "lifeboat.reserves" . }}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  {{- end }}
  {{- if not .Values.dryRun }}
  - {apiGroups: [""], resources: [nodes, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lifeboat.metadata" . | nindent 2 }}
rules:
  {{- if include "lifeboat.reserves" . }}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- end }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    {{- $lease := ternary "lifeboat-dry-run" "lifeboat" .Values.dryRun }}
    resourceNames: [{{ $lease }}, {{ $lease }}-standby, {{ $lease }}-notes, {{ $lease }}-policy{{ if (.Values.redfish).secretName }}, {{ $lease }}-machines{{ end }}]
    verbs: [get, patch]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "lifeboat.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "lifeboat.serviceAccount" $ }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}

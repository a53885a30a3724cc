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
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains/status], verbs: [patch]}
  - {apiGroups: [lifeboat.sh], resources: [podholders], verbs: [get, list]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}
  {{- if include "lifeboat.hasAgents" . }}
  - {apiGroups: [lifeboat.sh], resources: [agentreports], verbs: [list, watch]}
  {{- end }}
  {{- range .Values.rbac.otherOwners }}
  - {apiGroups: [{{ quote .apiGroup }}], resources: [{{ printf "%s/scale" .resource | quote }}], verbs: [get]}
  {{- end }}
  {{- if include "lifeboat.triesPods" . }}
  {{- /* The policy in dry-run-pods.yaml limits this to dry runs. */}}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- end }}
  {{- if include "lifeboat.reserves" . }}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  {{- end }}
  {{- if not .Values.dryRun }}
  - {apiGroups: [lifeboat.sh], resources: [podholders], verbs: [create, delete]}
  - {apiGroups: [""], resources: [nodes, nodes/status, pods/status], verbs: [patch]}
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
  {{- if and .Values.hostNetwork (include "lifeboat.isOpenShift" .) }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [hostnetwork-v2], verbs: [use]}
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

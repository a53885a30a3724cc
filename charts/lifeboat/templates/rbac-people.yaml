{{- if .Values.rbac.create }}
{{- range $role := list "view" "drain" "fence" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "lifeboat.name" $ }}-{{ $role }}
  labels:
    {{- include "lifeboat.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  {{- if include "lifeboat.hasAgents" $ }}
  - {apiGroups: [lifeboat.sh], resources: [agentreports], verbs: [get, list]}
  {{- end }}
  {{- if eq $role "drain" }}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [create, patch, update, delete]}
  {{- /* These are for `drain --dry-run` and `check`. */}}
  - {apiGroups: [""], resources: [persistentvolumes, pods, resourcequotas, services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, replicationcontrollers], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list]}
  {{- else if eq $role "fence" }}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [create]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "lifeboat.name" . }}-pause
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [lifeboat-pause], verbs: [patch, delete]}
{{- end }}

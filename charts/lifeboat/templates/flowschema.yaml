{{- if (.Values.flowSchema).create }}
# Without this, Lease renewals queue in the API server behind evictions that an admission webhook holds up.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "lifeboat.name" . }}-lease
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "lifeboat.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, patch]
          namespaces: [{{ .Release.Namespace }}]
{{- if (.Values.evictionGuard).enabled }}
---
# An eviction keeps its seats in the API server while the guard judges it. A drainer that sends a hundred at once takes all
# those of its priority level, so the guard's reads need seats that no drainer shares.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ include "lifeboat.name" . }}-reads
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 8, handSize: 8, queueLengthLimit: 100}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "lifeboat.name" . }}-reads
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: {{ include "lifeboat.name" . }}-reads
  matchingPrecedence: 850
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "lifeboat.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}
      resourceRules:
        - apiGroups: ["", apps, argoproj.io, networking.k8s.io]
          resources: [pods, nodes, persistentvolumeclaims, resourcequotas, services, ingresses, deployments, replicasets, rollouts]
          verbs: [get, list]
          namespaces: ["*"]
          clusterScope: true
{{- end }}
{{- end }}

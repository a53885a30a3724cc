{{- if include "lifeboat.hasAgents" . }}
{{- $name := printf "%s-agent" (include "lifeboat.name" .) }}
{{- $labels := include "lifeboat.labels" . | fromYaml | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ $labels }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
rules:
  {{- /* It reads its Node's providerID and boot id. */}}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- /* OpenShift lets only someone who may delete an object give it another owner. */}}
  - {apiGroups: [lifeboat.sh], resources: [agentreports], verbs: [get, create, patch, delete]}
  {{- if and (include "lifeboat.isOpenShift" .) (include "lifeboat.agentValues" . | fromYaml).hostNetwork }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [hostnetwork-v2], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
---
# All agents share one account, so RBAC cannot tell them apart. A pod's token names its node, and this holds each to that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [lifeboat.sh], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [agentreports, agentreports/*]}
  matchConditions:
    - name: an-agents
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    {{- range $key := list "name" "uid" }}
    - name: {{ $key }}
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-{{ $key }}'][?0].orValue('')
    {{- end }}
  validations:
    - expression: "variables.name != '' && (object == null ? oldObject : object).metadata.name == variables.name"
      message: an agent may write only the report of the node that its token names
      reason: Forbidden
    - expression: >-
        object == null || (has(object.metadata.ownerReferences) && size(object.metadata.ownerReferences) == 1
        && object.metadata.ownerReferences.all(it, it.kind == 'Node' && it.name == variables.name && it.uid == variables.uid
        && !(has(it.blockOwnerDeletion) && it.blockOwnerDeletion)))
      message: an agent's report must belong to the very Node that its token names
      reason: Forbidden
    - expression: >-
        object == null || ['finalizers', 'labels', 'annotations'].all(key, !(key in object.metadata)
        || (oldObject != null && key in oldObject.metadata && object.metadata[key] == oldObject.metadata[key]))
      message: an agent may set no finalizer, label or annotation
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

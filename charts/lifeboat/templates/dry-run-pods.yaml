{{- /* RBAC cannot grant a dry run alone, so this takes the rest of the right to create pods away again. */}}
{{- if include "lifeboat.triesPods" . }}
{{- $name := printf "%s-dry-run-pods" (include "lifeboat.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: lifeboats-own
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "lifeboat.serviceAccount" . }}'
  validations:
    {{- if include "lifeboat.reserves" . }}
    - expression: request.dryRun || request.namespace == '{{ .Release.Namespace }}'
      message: outside its own namespace, Lifeboat may create a pod only as a dry run
    {{- else }}
    - expression: request.dryRun
      message: Lifeboat may create a pod only as a dry run
    {{- end }}
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

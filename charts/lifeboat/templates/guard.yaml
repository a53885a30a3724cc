{{- if include "lifeboat.guards" . }}
{{- $name := printf "%s-guard" (include "lifeboat.name" .) }}
{{- $guard := .Values.evictionGuard }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
spec:
  ports:
    - {name: guard, port: 443, targetPort: guard}
  selector:
    {{- include "lifeboat.selector" . | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
  annotations:
    {{- /* AKS would rewrite the namespaceSelector, and each later upgrade would conflict with that. */}}
    admissions.enforcer/disabled: "true"
  {{- if ($guard.certManager).enabled }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: evictions.lifeboat.sh
    admissionReviewVersions: [v1]
    {{- /* The caBundle and the path, which holds the token, are set from outside. So no rendering differs from another, and none resets them. */}}
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ .Release.Namespace }}, port: 443}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: Namespaced}
    namespaceSelector: {{ toJson ($guard.namespaceSelector | default dict) }}
    {{- /* The guard would allow these anyway, and a storm has thousands. The probe is that of `lifeboat doctor`. */}}
    matchConditions:
      - name: not-lifeboats-own
        expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "lifeboat.serviceAccount" . }}' || request.name == 'lifeboat-doctor-probe'
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: NoneOnDryRun
{{- if ($guard.certManager).enabled }}
{{- if not $guard.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lifeboat.labels" . | nindent 4 }}
spec:
  secretName: {{ $name }}
  commonName: Lifeboat eviction guard
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: {{ toJson ($guard.certManager.issuerRef | default (dict "name" $name "kind" "Issuer")) }}
{{- end }}
{{- end }}

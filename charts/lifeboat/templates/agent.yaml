{{- if include "lifeboat.hasAgents" . }}
{{- $agent := include "lifeboat.agentValues" . | fromYaml }}
{{- $name := printf "%s-agent" (include "lifeboat.name" .) }}
{{- $selector := dict "app.kubernetes.io/name" (printf "%s-agent" (.Values.nameOverride | default "lifeboat")) "app.kubernetes.io/instance" .Release.Name }}
{{- /* The name differs from the controller's, so that its Services and its budget select no agent. */}}
{{- $labels := mergeOverwrite (include "lifeboat.labels" . | fromYaml) $selector (dict "lifeboat.sh/agent" "true") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{ merge (deepCopy $labels) (.Values.podLabels | default dict) | toJson }}
      annotations: {{ .Values.podAnnotations | default dict | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      hostNetwork: {{ $agent.hostNetwork }}
      {{- /* It reaches the API server and the metadata service by address, and needs no DNS pod. */}}
      dnsPolicy: Default
      {{- with $agent.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- include "lifeboat.podSecurity" . | nindent 6 }}
      imagePullSecrets: {{ .Values.imagePullSecrets | default list | toJson }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            {{- /* These nodes are no machines, and run no DaemonSet. */}}
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, hybrid]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      containers:
        {{- $values := set (deepCopy .Values) "resources" $agent.resources }}
        - {{ include "lifeboat.container" (dict "Values" $values "Chart" .Chart) | nindent 10 | trim }}
          args:
            - agent
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- range $key, $flag := dict "cloud" "cloud" "metadataEndpoint" "metadata-endpoint" "preemptionNotice" "preemption-notice" }}
            {{- with index $agent $key }}
            - {{ printf "--%s=%v" $flag . | quote }}
            {{- end }}
            {{- end }}
          env:
            - name: LIFEBOAT_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
{{- end }}

apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lifeboat.metadata" . | nindent 2 }}
    lifeboat.sh/controller: "true"
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- /* On the host's network a further replica needs a further node, which a small cluster may lack. */}}
    rollingUpdate: {maxSurge: 1, maxUnavailable: {{ empty .Values.hostNetwork | ternary 0 1 }}}
  selector:
    matchLabels:
      {{- include "lifeboat.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $azure := empty (.Values.azure).clientId | ternary dict (dict "azure.workload.identity/use" "true") }}
        {{- include "lifeboat.labelsWith" (list . (merge (dict "lifeboat.sh/controller" "true") $azure (.Values.podLabels | default dict))) | nindent 8 }}
      annotations:
        {{- /* The policy is left out, since a running replica reloads it. */}}
        checksum/config: {{ list .Values.webhook.template | toJson | sha256sum }}
        {{- /* A cloud gives a pod its identity only when the pod is created. */}}
        checksum/identity: {{ list .Values.aws.roleArn .Values.gcp.serviceAccount (.Values.azure).clientId .Values.serviceAccount.annotations | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "lifeboat.serviceAccount" . }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      terminationGracePeriodSeconds: 10
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- if not .Values.dnsPolicy }}
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- end }}
      {{- include "lifeboat.pod" . | nindent 6 }}
      {{- if not .Values.affinity }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              preference:
                matchExpressions:
                  - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                  - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                  - {key: node.kubernetes.io/lifecycle, operator: NotIn, values: [spot]}
                  - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
                  - {key: cloud.google.com/gke-spot, operator: DoesNotExist}
                  - {key: cloud.google.com/gke-preemptible, operator: DoesNotExist}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "lifeboat.selector" . | nindent 20 }}
      {{- end }}
      topologySpreadConstraints:
        {{- if .Values.topologySpreadConstraints }}
        {{- toYaml .Values.topologySpreadConstraints | nindent 8 }}
        {{- else }}
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "lifeboat.selector" . | nindent 14 }}
        {{- end }}
      containers:
        - {{ include "lifeboat.container" . | nindent 10 | trim }}
          args:
            - run
            - --policy=/etc/lifeboat/policy.yaml
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if ne (include "lifeboat.metricsPort" .) "8080" }}
            - "--listen=[::]:{{ include "lifeboat.metricsPort" . }}"
            {{- end }}
            {{- if include "lifeboat.hasAgents" . }}
            {{- $pairs := list }}
            {{- range $key, $value := (include "lifeboat.agentValues" . | fromYaml).nodeSelector }}{{ $pairs = append $pairs (printf "%s=%s" $key $value) }}{{ end }}
            - {{ printf "--expect-agents=%s" (join "," $pairs) | quote }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- with .Values.aws.queueUrl }}
            - {{ printf "--sqs-queue-url=%s" . | quote }}
            {{- end }}
            {{- with .Values.gcp.subscription }}
            - {{ printf "--pubsub-subscription=%s" . | quote }}
            {{- end }}
            {{- if (.Values.azure).clientId }}
            - --azure
            {{- with .Values.azure.endpoint }}
            - {{ printf "--azure-endpoint=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if (.Values.redfish).secretName }}
            - --redfish-inventory=/etc/lifeboat/bmc/inventory.yaml
            {{- end }}
            {{- with .Values.fenceWebhook.url }}
            - {{ printf "--fence-webhook-url=%s" . | quote }}
            - --fence-webhook-token-file=/etc/lifeboat-fence/token
            {{- if $.Values.fenceWebhook.privateCA }}
            - --fence-webhook-ca-file=/etc/lifeboat-fence/ca.crt
            {{- end }}
            {{- end }}
            {{- if include "lifeboat.guards" . }}
            - "--guard-listen=[::]:{{ include "lifeboat.guardPort" . }}"
            - --guard-tls-dir=/etc/lifeboat-guard
            {{- end }}
            {{- if include "lifeboat.reserves" . }}
            - --placeholder-priority-class={{ include "lifeboat.name" . }}-placeholder
            {{- with (.Values.placeholders).image }}
            - {{ printf "--placeholder-image=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.webhook.template }}
            - --webhook-template=/etc/lifeboat/webhook.j2
            {{- end }}
            {{- range $key := list "events" "causes" }}
            {{- with index $.Values.webhook $key }}
            - {{ printf "--webhook-%s=%s" $key (join "," .) | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.clusterName }}
            - {{ printf "--cluster-name=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: LIFEBOAT_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: LIFEBOAT_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: LIFEBOAT_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- with .Values.aws.region }}
            - {name: AWS_REGION, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.webhook.secretName }}
            {{- range $key := list "url" "headers" "proxy" }}
            - name: LIFEBOAT_WEBHOOK_{{ upper $key }}
              valueFrom:
                secretKeyRef: {name: {{ quote $.Values.webhook.secretName }}, key: {{ $key }}, optional: {{ ne $key "url" }}}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ include "lifeboat.metricsPort" . }}}
            {{- if include "lifeboat.guards" . }}
            - {name: guard, containerPort: {{ include "lifeboat.guardPort" . }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/lifeboat, readOnly: true}
            {{- if (.Values.redfish).secretName }}
            - {name: bmc, mountPath: /etc/lifeboat/bmc, readOnly: true}
            {{- end }}
            {{- if .Values.fenceWebhook.url }}
            - {name: fence, mountPath: /etc/lifeboat-fence, readOnly: true}
            {{- end }}
            {{- if include "lifeboat.guards" . }}
            - {name: guard, mountPath: /etc/lifeboat-guard, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      # Service links would set variables that begin with LIFEBOAT_.
      enableServiceLinks: false
      volumes:
        - name: config
          configMap: {name: {{ include "lifeboat.name" . }}}
        {{- /* The controller must start without these Secrets, since a drain needs none of them. */}}
        {{- with (.Values.redfish).secretName }}
        - name: bmc
          secret: {secretName: {{ quote . }}, optional: true}
        {{- end }}
        {{- if .Values.fenceWebhook.url }}
        - name: fence
          secret: {secretName: {{ quote .Values.fenceWebhook.secretName }}, optional: true}
        {{- end }}
        {{- if include "lifeboat.guards" . }}
        {{- $guard := printf "%s-guard" (include "lifeboat.name" .) }}
        - name: guard
          {{- if (.Values.evictionGuard.certManager).enabled }}
          projected:
            sources:
              - secret: {name: {{ $guard }}, optional: true, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}
              - secret: {name: {{ $guard }}-token, optional: true}
          {{- else }}
          secret: {secretName: {{ $guard }}, optional: true}
          {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

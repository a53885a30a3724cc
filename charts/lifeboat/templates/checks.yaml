{{- /* A namespace that forbids the host's network accepts the DaemonSet and the Deployment, and then refuses their pods. */}}
{{- $agents := and (include "lifeboat.hasAgents" . | empty | not) (include "lifeboat.agentValues" . | fromYaml).hostNetwork }}
{{- if and (or $agents .Values.hostNetwork) (not (include "lifeboat.isOpenShift" .)) }}
{{- $level := lookup "v1" "Namespace" "" .Release.Namespace | dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" }}
{{- if ne $level "privileged" }}
{{- fail (printf "%s needs the host's network, which the Pod Security level %s of the namespace %s forbids. To allow it, run: kubectl label namespace %s --overwrite pod-security.kubernetes.io/enforce=privileged" ($agents | ternary "The agent" "With hostNetwork, the controller") $level .Release.Namespace .Release.Namespace) }}
{{- end }}
{{- end }}

apiVersion: v1
kind: Service
metadata:
  {{- include "lifeboat.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  ports:
    - {name: http, port: 8080, targetPort: http}
  selector:
    {{- include "lifeboat.selector" . | nindent 4 }}
    {{- if include "lifeboat.guards" . }}
    {{- /* AKS's safeguards refuse two Services with the same selector, and the guard has the other. */}}
    lifeboat.sh/controller: "true"
    {{- end }}

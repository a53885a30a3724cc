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

apiVersion: v1
kind: Service
metadata:
  {{- include "tablekeeper.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "tablekeeper.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http, protocol: TCP}

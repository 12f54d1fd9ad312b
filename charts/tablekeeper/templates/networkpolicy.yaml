{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tablekeeper.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tablekeeper.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: http, protocol: TCP}]
  {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

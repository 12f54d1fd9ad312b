{{- define "tablekeeper.monitoringMetadata" -}}
{{ include "tablekeeper.metadata" . }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tablekeeper.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tablekeeper.selector" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tablekeeper.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tablekeeper.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  tablekeeper.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}

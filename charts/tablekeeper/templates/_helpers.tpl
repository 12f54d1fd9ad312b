{{- define "tablekeeper.name" -}}
{{ ternary .Release.Name (printf "%s-tablekeeper" .Release.Name) (contains "tablekeeper" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* For what has no namespace, so that releases in two namespaces do not clash. */}}
{{- define "tablekeeper.clusterName" -}}
{{ include "tablekeeper.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "tablekeeper.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "tablekeeper.name" .) | quote }}
{{- end }}

{{- define "tablekeeper.selector" -}}
app.kubernetes.io/name: tablekeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tablekeeper.labels" -}}
{{ include "tablekeeper.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "tablekeeper.metadata" -}}
name: {{ include "tablekeeper.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tablekeeper.labels" . | nindent 2 }}
{{- end }}

{{/* A role and its binding to the operator. Without a namespace they are cluster-wide. */}}
{{- define "tablekeeper.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := printf "%s:%s" (include "tablekeeper.clusterName" .root) .purpose }}
{{- range $isBinding := list false true }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ if $isBinding }}Binding{{ end }}
metadata:
  name: {{ $name }}
  {{- with $.namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "tablekeeper.labels" $.root | nindent 4 }}
{{- if $isBinding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "tablekeeper.serviceAccount" $.root }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- else }}
rules:
  {{- include (printf "tablekeeper.rules.%s" $.purpose) $.root | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

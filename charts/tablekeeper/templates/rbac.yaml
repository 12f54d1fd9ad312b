{{- define "tablekeeper.rules.resources" -}}
- apiGroups: [tablekeeper.dev]
  resources: [engines, tables, alterjobs]
  verbs: [get, list, watch, patch]
- apiGroups: [tablekeeper.dev]
  resources: [engines/status, tables/status, alterjobs/status]
  verbs: [patch]
- apiGroups: [tablekeeper.dev]
  resources: [alterjobs]
  verbs: [create, delete]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "tablekeeper.rules.secrets" -}}
- apiGroups: [""]
  resources: [secrets]
  {{- with .Values.rbac.secretNames }}
  resourceNames: {{ toJson . }}
  {{- end }}
  verbs: [get]
{{- end }}

{{- define "tablekeeper.rules.crds" -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [engines.tablekeeper.dev, tables.tablekeeper.dev, alterjobs.tablekeeper.dev]
  verbs: [get]
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [kube-system]
  verbs: [get]
{{- end }}

{{- define "tablekeeper.rules.lease" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "tablekeeper.name" . }}]
  verbs: [get, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
{{- end }}

{{- define "tablekeeper.rules.restarts" -}}
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
{{- end }}

{{- define "tablekeeper.rules.budgets" -}}
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, patch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, create, update, delete]
{{- end }}

{{- if .Values.rbac.create }}
{{- $watched := .Values.namespaces | default (list "") }}
{{- include "tablekeeper.grant" (dict "root" $ "purpose" "crds" "namespace" "") }}
{{- include "tablekeeper.grant" (dict "root" $ "purpose" "lease" "namespace" .Release.Namespace) }}
{{- range $watched }}
{{- include "tablekeeper.grant" (dict "root" $ "purpose" "secrets" "namespace" .) }}
{{- end }}
{{- range .Values.rbac.restartsIn }}
{{- include "tablekeeper.grant" (dict "root" $ "purpose" "restarts" "namespace" .) }}
{{- end }}
{{- range .Values.rbac.budgetsIn }}
{{- include "tablekeeper.grant" (dict "root" $ "purpose" "budgets" "namespace" .) }}
{{- end }}
{{- range ternary (list "") $watched .Values.rbac.outlastNamespaces }}
{{- include "tablekeeper.grant" (dict "root" $ "purpose" "resources" "namespace" .) }}
{{- end }}
{{- end }}

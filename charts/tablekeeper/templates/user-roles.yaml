{{- /* Nobody gets a status: a ledger there makes the operator delete replicas. */}}
{{- if and .Values.rbac.create .Values.rbac.aggregate }}
{{- $read := list "get" "list" "watch" }}
{{- $write := list "create" "update" "patch" "delete" "deletecollection" }}
{{- range list (list "view" (list "engines" "tables" "alterjobs") $read) (list "edit" (list "tables" "alterjobs") $write) (list "admin" (list "engines") $write) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tablekeeper.clusterName" $ }}:{{ index . 0 }}
  labels:
    {{- include "tablekeeper.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ index . 0 }}: "true"
rules:
  - apiGroups: [tablekeeper.dev]
    resources: {{ index . 1 | toJson }}
    verbs: {{ index . 2 | toJson }}
{{- end }}
{{- end }}

apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata:
  name: orders
spec:
  engineRef: {name: fluss}
  database: shop
  columns:
    - {name: id, type: BIGINT}
    - {name: note, type: {{ .Values.type }}}
  buckets: 3
  replicas: 3
  properties:
    sla.ms: {{ .Values.milliseconds }}

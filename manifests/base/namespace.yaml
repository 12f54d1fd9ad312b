apiVersion: v1
kind: Namespace
metadata:
  name: tablekeeper
  labels:
    pod-security.kubernetes.io/enforce: restricted

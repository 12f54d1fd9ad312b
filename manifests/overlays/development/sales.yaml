apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata: {name: sales}
spec:
  replicas: 1
  deletionPolicy: Drop

# The pipelines are applied only once their tables serve.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: shop-tables, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: shop}
  path: ./tables
  targetNamespace: shop
  dependsOn: [{name: tablekeeper}]
  interval: 10m
  prune: true
  wait: true
  timeout: 30m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: shop-pipelines, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: shop}
  path: ./pipelines
  dependsOn: [{name: shop-tables}]
  interval: 10m
  prune: true

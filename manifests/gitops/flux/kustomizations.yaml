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
  retryInterval: 1m
  # What waits for a person fails at once, so that the commit with the approval need not wait for the timeout.
  healthCheckExprs:
    - apiVersion: tablekeeper.dev/v1alpha1
      kind: Table
      inProgress: &inProgress >-
        status.observedGeneration != metadata.generation ||
        (has(status.digest) && has(metadata.annotations) &&
        'tablekeeper.dev/approve' in metadata.annotations &&
        metadata.annotations['tablekeeper.dev/approve'] == status.digest)
      failed: &failed >-
        status.conditions.exists(c, c.status == 'True' &&
        (c.type == 'Stalled' || c.reason in ['AwaitingApproval', 'Suspended']))
      current: &current >-
        status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
    - apiVersion: tablekeeper.dev/v1alpha1
      kind: AlterJob
      inProgress: *inProgress
      failed: *failed
      current: *current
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

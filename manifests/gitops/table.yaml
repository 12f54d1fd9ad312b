# A Fluss Table as it stands in Git while a partition is dropped. Without its Engine among the
# files, validate it with --dialect fluss.
apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata:
  name: visits
  annotations:
    # Before the pipelines, which are in wave 0.
    argocd.argoproj.io/sync-wave: "-1"
    # Neither tool may delete it unasked, which matters if its policy is ever Drop.
    argocd.argoproj.io/sync-options: Prune=confirm,Delete=confirm
    kustomize.toolkit.fluxcd.io/prune: disabled
    # This is the digest from the plan or from status.digest. It can stay.
    tablekeeper.dev/approve: d3f9a1c0b7e4
spec:
  engineRef: {name: streaming}
  database: shop
  columns:
    - {name: region, type: STRING}
    - {name: page, type: STRING}
  partitioning:
    columns: [region]
    partitions:
      - {name: eu}
      - {name: us, absent: true}

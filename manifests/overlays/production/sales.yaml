apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata: {name: sales}
spec:
  buckets: 8
  partitioning:
    partitions:
      - {name: us, in: [us]}
  indexes:
    - {name: by_note, columns: [note]}

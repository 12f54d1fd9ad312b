apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata:
  name: orders
spec:
  engineRef: {name: doris}
  database: shop
  columns:
    - {name: day, type: DATE, nullable: false}
    - {name: id, type: BIGINT, nullable: false}
    - {name: note, type: VARCHAR(32)}
    - {name: "n", type: INT}
  duplicateKey: [day, id]
  bucketKey: [id]
  buckets: 1
  replicas: 3
  partitioning:
    columns: [day]
    partitions:
      - {name: old, from: "0000-01-01", to: "2026-01-01"}
      - {name: new, from: "2026-01-01", to: "2027-01-01"}

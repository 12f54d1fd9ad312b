# yaml-language-server: $schema=../../schemas/table_v1alpha1.json
apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata: {name: sales}
spec:
  engineRef: {name: warehouse}
  database: shop
  columns:
    - {name: region, type: VARCHAR(8), nullable: false}
    - {name: id, type: BIGINT, nullable: false}
    - {name: note, type: VARCHAR(64)}
  duplicateKey: [region, id]
  partitioning:
    columns: [region]
    partitions:
      - {name: eu, in: [eu]}
  bucketKey: [id]
  buckets: 2
  replicas: 3

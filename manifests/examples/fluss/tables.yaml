# A primary-key table. Deleting this resource leaves the table as it is.
apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata:
  name: orders
spec:
  engineRef: {name: streaming}
  database: shop
  comment: One row for each order
  columns:
    - {name: id, type: BIGINT}
    - {name: total, type: "DECIMAL(12,2)", comment: With tax}
    - {name: note, type: STRING}
  primaryKey: [id]
  buckets: 12
  replicas: 3
---
# A log table, with a partition for each day. Fluss makes and expires them.
apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata:
  name: clicks
spec:
  engineRef: {name: streaming}
  database: shop
  columns:
    - {name: day, type: STRING}
    - {name: at, type: TIMESTAMP_LTZ(3)}
    - {name: tags, type: "MAP<STRING, STRING>"}
  partitioning:
    columns: [day]
    auto: {unit: Day, timeZone: UTC, retention: 30}
  buckets: 3
  replicas: 3
  properties:
    table.log.ttl: 30d
---
# Fluss merges the rows of one key as they are written.
apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata:
  name: customer-totals
spec:
  engineRef: {name: streaming}
  database: shop
  name: customer_totals
  columns:
    - {name: customer, type: BIGINT}
    - {name: region, type: STRING}
    - {name: spent, type: "DECIMAL(12,2)", aggregate: sum}
  primaryKey: [customer, region]
  partitioning:
    columns: [region]
    partitions: [{name: eu}, {name: us}]
  buckets: 3
  replicas: 3

# A UNIQUE KEY table with a partition for each month, of which Doris keeps 24.
apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata:
  name: sales
spec:
  engineRef: {name: warehouse}
  database: shop
  columns:
    - {name: day, type: DATE, nullable: false}
    - {name: id, type: BIGINT, nullable: false}
    - {name: city, type: VARCHAR(64)}
    - {name: total, type: "DECIMAL(12,2)", default: {value: "0"}}
    - {name: seen, type: DATETIME, default: {function: CURRENT_TIMESTAMP}}
  primaryKey: [day, id]
  bucketKey: [id]
  buckets: 4
  partitioning:
    columns: [day]
    auto: {unit: Month, precreate: 1, retention: 24}
  indexes:
    - {name: by_city, columns: [city]}
---
# A change that is made once. Most changes are simply edits to the Table.
apiVersion: tablekeeper.dev/v1alpha1
kind: AlterJob
metadata:
  name: sales-add-coupon
spec:
  tableRef: {name: sales}
  changes:
    - addColumn: {name: coupon, type: VARCHAR(32)}
  timeout: 24h

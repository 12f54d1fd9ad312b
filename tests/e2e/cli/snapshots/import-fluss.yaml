# Left out property "s3.secret-key": it may be a secret
apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata:
  name: order-lines
spec:
  engineRef: {name: streaming}
  database: shop
  name: Order_Lines
  management: Adopt
  comment: "\u001b]0;owned\u0007"
  columns:
    - {name: id, type: BIGINT}
    - {name: twice, expression: "`id` * 2"}
    - {name: note, type: STRING}
  primaryKey: [id]
  buckets: 3
  replicas: 3
  properties:
    "on": "no"
    table.log.ttl: "36h"
    table.merge-engine: first_row

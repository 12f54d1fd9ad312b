# Each case begins with the spec that `base` in mod.rs gives. `Step` there describes the fields.

compression is compared with the cluster's own default:
  on: [master, 2.1.8, master-configured]
  steps:
    - spec: {}
    - spec: {properties: {compression: zstd}}
      refused: {2.1.8: only when a table is created, master-configured: only when a table is created}
    - sql: [DROP TABLE t]
      spec: {properties: {compression: lz4f}}
      roundTrip: true

a name in another case is the same table:
  on: [master-configured]
  steps:
    - sql:
        - CREATE TABLE Mixed (id BIGINT NOT NULL, day DATE NOT NULL, n INT) DUPLICATE KEY (id, day)
          DISTRIBUTED BY HASH (id) BUCKETS 1 PROPERTIES ("replication_num" = "1")
      spec: {name: mixed}
      plan: ["`Mixed` ADD COLUMN `note`"]

the binlog is set where the cluster has it, and shown as idle elsewhere:
  on: [master, 2.1.8, master-configured]
  steps:
    - spec: {properties: {binlog.enable: true, binlog.ttl_seconds: 86400}}
      drift: {master: [enable_feature_binlog is off], 2.1.8: [enable_feature_binlog is off]}

a partition's storage policy is not one of its values:
  steps:
    - sql:
        - CREATE RESOURCE IF NOT EXISTS "tablekeeper_cold" PROPERTIES ("type" = "hdfs", "fs.defaultFS" = "hdfs://127.0.0.1:9")
        - CREATE STORAGE POLICY IF NOT EXISTS cold PROPERTIES ("storage_resource" = "tablekeeper_cold", "cooldown_ttl" = "1d")
      spec:
        duplicateKey: [id, day, n, note]
        partitioning:
          columns: [note]
          partitions: [{name: eu, in: [de, fr], properties: {storage_policy: cold}}, {name: us, in: [us]}]
      shows: {SHOW CREATE TABLE t: '("storage_policy" = "cold")'}
      roundTrip: true

an index on a VARIANT is added and not built:
  steps:
    - spec:
        columns: [{name: id, type: BIGINT}, {name: day, type: DATE}, {name: v, type: VARIANT}]
    - spec: {indexes: [{name: i, columns: [v]}]}
      refused: {2.1.8: inverted_index_storage_format V2}
      plan: [cannot build it for the rows that exist]

a VARIANT has a schema, and an index on one of its fields:
  steps:
    - spec:
        columns: [{name: id, type: BIGINT}, {name: day, type: DATE}, {name: v, type: "VARIANT<'a': STRING, 'b*': INT>"}]
        indexes: [{name: i, columns: [v], properties: {field_pattern: a, parser: english}}]
      refused: {2.1.8: Doris 2.1.8 takes no schema for a VARIANT}
      roundTrip: true

what 2.1 lacks is refused by name:
  steps:
    - spec: {}
    - spec:
        columns: [{name: id, type: BIGINT}, {name: day, type: DATE}, {name: n, type: INT}, {name: note, type: VARCHAR(32)},
          {name: x, type: DATE, default: {function: CURRENT_DATE}}]
      refused: {2.1.8: Doris 2.1.8 takes the default CURRENT_DATE only when a table is created}
    - sql: [DROP TABLE t]
      spec: {duplicateKey: null, primaryKey: [id, day], clusterKey: [n]}
      refused: {2.1.8: Doris 2.1.8 has no cluster keys}
      roundTrip: true

an aggregate state reads back as it was declared:
  steps:
    - spec:
        duplicateKey: null
        aggregateKey: [id]
        columns:
          - {name: id, type: BIGINT}
          - {name: a, type: "AGG_STATE<avg(INT NOT NULL)>", aggregate: generic}
          - {name: b, type: "AGG_STATE<max_by(DECIMAL(20,6), INT NOT NULL)>", aggregate: generic}
      roundTrip: true

replicas reach the dynamic partitions:
  steps:
    - sql:
        - CREATE TABLE t (id BIGINT NOT NULL, day DATE NOT NULL, n INT, note VARCHAR(32)) DUPLICATE KEY (id, day)
          PARTITION BY RANGE (day) () DISTRIBUTED BY HASH (id) BUCKETS 1
          PROPERTIES ("replication_num" = "1", "dynamic_partition.replication_num" = "1", "dynamic_partition.time_unit" = "DAY",
          "dynamic_partition.end" = "1", "dynamic_partition.prefix" = "p")
      spec: {replicas: 3, partitioning: {columns: [day], auto: {unit: Day, precreate: 1}}}
      shows: {SHOW CREATE TABLE t: '"dynamic_partition.replication_allocation" = "tag.location.default: 3"'}

replicas reach every partition that has none of its own:
  steps:
    - spec:
        replicas: 2
        partitioning:
          columns: [day]
          partitions: [{name: a, to: "2026-01-01", replicas: 1}, {name: b, to: "2027-01-01"}, {name: c, to: "2028-01-01"}]
    - sql: [ALTER TABLE t MODIFY PARTITION b SET ("replication_num" = "1")]
      spec: {}
      plan: ['MODIFY PARTITION (`b`) SET ("replication_num" = "2") ']
    - spec: {replicas: 3}
      plan: [default.replication_allocation, "MODIFY PARTITION (`b`, `c`)"]
    - spec: {replicas: null, properties: {replication_allocation: "tag.location.default: 2"}}
      plan: ['default: 2") ', LOSES Doris deletes all but 2 of the 3]
      roundTrip: true

replicas reach the one partition of a table without a partition key:
  steps:
    - spec: {}
    - spec: {replicas: 3}
      plan: [replication_num]
    - spec: {replicas: null, properties: {replication_allocation: "tag.location.default: 2"}}
      plan: [LOSES]

a partition has its own buckets and storage:
  steps:
    - spec:
        partitioning:
          columns: [day]
          partitions:
            - {name: c, to: "2028-01-01", properties: {storage_medium: ssd}}
            - {name: a, to: "2026-01-01"}
            - {name: b, to: "2027-01-01", buckets: 3}
      plan: [PARTITION `a`, BUCKETS 3, ADD PARTITION `c`]
    - spec: {partitioning: {partitions: [{name: b, to: "2027-01-01", buckets: 2}]}}
      refused: has 3 buckets
    - spec: {partitioning: {partitions: [{name: a, to: "2026-01-01", properties: {storage_medium: ssd}}]}}
      plan: [MODIFY PARTITION (`a`)]
      roundTrip: true

the columns of a row store rewrite the table once at most:
  on: [master]
  steps:
    - spec: {duplicateKey: null, primaryKey: [id, day], properties: {store_row_column: true, row_store_columns: "id,n", row_store_page_size: 8190}}
      plan: [CREATE]
    - spec: {properties: {row_store_columns: "id,note"}}
      plan: [row_store_columns]
      roundTrip: true

an index loses its parser, beside a change that must wait for the old index to go:
  steps:
    - spec: {indexes: [{name: i, columns: [note], properties: {parser: english}}]}
    - spec: {indexes: [{name: i, columns: [note], properties: {parser: englsh}}]}
      refused: no parser "englsh"
    - spec:
        indexes: [{name: i, columns: [note]}]
        columns: [{name: id, type: BIGINT}, {name: day, type: DATE}, {name: n, type: BIGINT}, {name: note, type: VARCHAR(32)}]
      plan: [DROP INDEX `i` LOSES, MODIFY COLUMN `n`, ADD INDEX, BUILD INDEX]

retention ends where history partitions were made:
  steps:
    - spec:
        partitioning: {columns: [day], auto: {unit: Day, precreate: 1, retention: 2}}
        properties: {dynamic_partition.create_history_partition: true}
    - spec: {partitioning: {auto: {retention: null}}}
      shows: {SHOW CREATE TABLE t: '"dynamic_partition.start" = "-2147483648"'}

retention ends under onWrite:
  steps:
    - spec: {partitioning: {columns: [day], auto: {unit: Day, onWrite: true, retention: 2}}}
      refused: {2.1.8: has no property partition.retention_count}
    - spec: {partitioning: {columns: [day], auto: {unit: Day, onWrite: true, retention: null}}}
      plan: {master: ['"2147483647"']}

a column is dropped beside a materialized view:
  steps:
    - spec: {}
    - sql: ["CREATE MATERIALIZED VIEW by_note AS SELECT note AS a, sum(id) AS b FROM t GROUP BY note"]
      spec: {columns: [{name: id, type: BIGINT}, {name: day, type: DATE}, {name: n, type: INT}, {name: note, absent: true}]}
      refused: a materialized view uses it
    - spec: {columns: [{name: id, type: BIGINT}, {name: day, type: DATE}, {name: n, absent: true}, {name: note, type: VARCHAR(32)}]}
      plan: [DROP COLUMN `n` LOSES its values are lost; this cannot be undone]
      drift: [by_note]

a generated column is kept, and cannot change:
  steps:
    - spec:
        columns: [{name: id, type: BIGINT}, {name: day, type: DATE}, {name: g, type: DOUBLE, generatedAs: "abs(id + 1) * 2"}]
      refused: {2.1.8: Doris 2.1.8 has no generated columns}
    - spec:
        columns: [{name: id, type: BIGINT}, {name: day, type: DATE}, {name: g, type: DOUBLE, generatedAs: "abs(id + 1 * 2)"}]
      refused: {master: is generated as, 2.1.8: has no generated columns}
    - spec: {}
      roundTrip: true

odd columns and comments read back:
  steps:
    - spec:
        comment: it's "quoted"
        properties: {light_schema_change: false}
        columns:
          - {name: id, type: BIGINT, comment: it's "the" id}
          - {name: day, type: DATE}
          - {name: serial, type: BIGINT, autoIncrement: true, autoIncrementStart: 100}
          - {name: wide, type: "DECIMAL(60,5)"}
          - {name: s, type: 'STRUCT<a: INT COMMENT ''the "a"'', b: STRING>'}
      roundTrip: true

partitions come in series, with NULL, and as a default:
  steps:
    - spec:
        partitioning:
          columns: [day]
          series: [{from: "2026-01-01", to: "2026-04-01", unit: Month}]
          partitions: [{name: rest, to: MAXVALUE}, {name: p_202602, absent: true}]
      shows: {SHOW CREATE TABLE t: "PARTITION p_202603 VALUES [('2026-03-01'), ('2026-04-01'))"}
    - spec: {partitioning: {partitions: [{name: x, from: "2026-01-15", to: "2026-02-10"}]}}
      refused: same values as partition "p_202601"
    - sql: [DROP TABLE t]
    - spec:
        name: u
        duplicateKey: [id, day, n]
        partitioning: {columns: [n], series: null, partitions: [{name: some, in: [null, 1]}, {name: others, default: true}]}
      roundTrip: true

a partition is backfilled and dropped beside dynamic ones:
  steps:
    - spec: {partitioning: {columns: [day], auto: {unit: Day, precreate: 1}}}
    - spec: {partitioning: {partitions: [{name: old, from: "2020-01-01", to: "2021-01-01"}, {name: older, from: "2019-01-01", to: "2020-01-01"}]}}
    - spec: {partitioning: {partitions: [{name: old, from: "2020-01-01", to: "2021-01-01"}, {name: older, absent: true}]}}
      plan: [tablekeeper undo can bring them back for 1day, on again]
      shows: {SHOW CREATE TABLE t: '"dynamic_partition.enable" = "true"'}
      roundTrip: true

a partition that only looks like a dynamic one is imported:
  steps:
    - spec:
        partitioning:
          columns: [day]
          auto: {unit: Day, precreate: 1}
          partitions: [{name: p20200101, from: "2020-01-01", to: "2020-01-02"}]
      roundTrip: true

an aggregate table has random buckets:
  steps:
    - spec:
        duplicateKey: null
        bucketKey: null
        aggregateKey: [id]
        randomBuckets: true
        columns: [{name: id, type: BIGINT}, {name: n, type: BIGINT, aggregate: sum}]
      shows: {SHOW CREATE TABLE t: DISTRIBUTED BY RANDOM}
      roundTrip: true

a rollup has its own key:
  steps:
    - spec: {rollups: [{name: r, columns: [n, day, id], key: [n]}]}
    - spec: {rollups: [{name: r, columns: [n, day, id], key: [n, day]}]}
      plan: [DROP ROLLUP, "DUPLICATE KEY (`n`, `day`)"]
      roundTrip: true

partitions are made by the second:
  steps:
    - spec:
        columns: [{name: id, type: BIGINT}, {name: day, type: DATETIME, nullable: false}]
        partitioning: {columns: [day], auto: {unit: Second, onWrite: true}}
      roundTrip: true

a bucket column gets longer, a sequence column comes later, and columns move:
  steps:
    - spec:
        columns: [{name: id, type: VARCHAR(8)}, {name: a, type: INT}, {name: b, type: INT}]
        duplicateKey: null
        primaryKey: [id]
    - spec: {columns: [{name: id, type: VARCHAR(20)}, {name: a, type: INT}, {name: b, type: INT}]}
    - spec: {properties: {function_column.sequence_type: DATETIME}}
      plan: [ENABLE FEATURE]
    - spec: {columns: [{name: id, type: VARCHAR(20)}, {name: b, type: INT}, {name: c, type: INT}, {name: a, type: INT}]}
      plan: [ADD COLUMN `c`, "ORDER BY (`id`, `b`, `c`, `a`)"]
      roundTrip: true

buckets do not change to or from Auto:
  on: [master]
  steps:
    - spec: {partitioning: {columns: [day], partitions: [{name: a, to: "2026-01-01"}]}}
    - spec: {buckets: Auto}
      refused: between a number of buckets and Auto
    - sql: [ALTER TABLE t MODIFY DISTRIBUTION DISTRIBUTED BY HASH (id) BUCKETS AUTO]
      shows: {SHOW CREATE TABLE t: BUCKETS 10}

a truncate is undone where Doris keeps the rows:
  steps:
    - spec: {partitioning: {columns: [day], partitions: [{name: a, to: "2026-01-01"}, {name: b, to: "2027-01-01"}]}}
    - truncateAndUndo: a
      plan:
        master: [tablekeeper undo can bring them back, DROP PARTITION `a` LOSES, RECOVER PARTITION `a`]
        2.1.8: [its rows are lost; this cannot be undone]

rights on the database are enough:
  user: tablekeeper_limited
  steps:
    - sql:
        - CREATE USER IF NOT EXISTS tablekeeper_limited
        - GRANT SELECT_PRIV, LOAD_PRIV, ALTER_PRIV, CREATE_PRIV, DROP_PRIV, SHOW_VIEW_PRIV ON internal.tablekeeper_cases.* TO tablekeeper_limited
      spec: {partitioning: {columns: [day], partitions: [{name: a, to: "2026-01-01"}, {name: b, to: "2027-01-01"}]}}
    - spec: {columns: [{name: id, type: BIGINT}, {name: day, type: DATE}, {name: n, type: BIGINT}, {name: note, absent: true}]}
    - truncateAndUndo: a
    - spec: {indexes: [{name: i, columns: [n]}], rollups: [{name: r, columns: [n, id]}]}
      roundTrip: true

a partition has its own settings from the start, and a cooldown until it has passed:
  steps:
    - spec:
        replicas: 3
        partitioning: {columns: [day], partitions: [{name: a, to: "2026-01-01"}]}
    - spec:
        partitioning:
          partitions:
            - {name: a, to: "2026-01-01", properties: {storage_cooldown_time: "2099-01-01 00:00:00"}}
            - {name: b, to: "2027-01-01", replicas: 1, properties: {storage_medium: SSD, storage_cooldown_time: "2098-01-01 00:00:00"}}
            - {name: c, to: "2028-01-01", properties: {storage_medium: SSD, storage_cooldown_time: "1960-01-01 00:00:00"}}
      plan: [MODIFY PARTITION (`a`), ADD PARTITION `b`, ADD PARTITION `c`]
      shows:
        SHOW PARTITIONS FROM t WHERE PartitionName = "a": "2099-01-01"
        SHOW PARTITIONS FROM t WHERE PartitionName = "b": "2098-01-01"

an edit's steps come in an order that Doris takes:
  steps:
    - spec: {}
    - spec: {replicas: 3, properties: {min_load_replica_num: "2"}}
      plan: [replication_num, min_load_replica_num]

more of what Doris would refuse is refused beforehand:
  steps:
    - spec:
        duplicateKey: [id, day, n, note]
        partitioning: {columns: [note], partitions: [{name: eu, in: [de]}]}
        properties: {store_row_column: "true", colocate_with: refusing}
    - spec: {partitioning: {partitions: [{name: eu, in: [de]}, {name: others, default: true}]}}
      refused: default partition only for
    - spec: {buckets: 2}
      refused: colocation group sets its buckets
    - spec: {rollups: [{name: r, columns: [id, n]}]}
      refused: cannot have rollups
    - spec: {indexes: [{name: a, columns: [n], type: INVERTED}, {name: b, columns: [n], type: INVERTED}]}
      refused: index "a" is the same

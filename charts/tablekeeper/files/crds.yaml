---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: engines.tablekeeper.dev
spec:
  group: tablekeeper.dev
  names:
    categories:
    - tablekeeper
    kind: Engine
    plural: engines
    singular: engine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.serverCount
      name: Servers
      type: integer
    - jsonPath: .status.repair
      name: Repair
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="SafeToRestart")].status
      name: SafeToRestart
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One Fluss or Doris cluster.
        properties:
          spec:
            description: How to reach the cluster, and what Tablekeeper may do there.
            properties:
              access:
                description: Other namespaces whose Tables may use this Engine. None by default.
                items:
                  properties:
                    allowDrop:
                      description: Whether they may drop tables there, and make changes that lose data.
                      type: boolean
                    databases:
                      description: The databases that they may use. A * stands for any text.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                    namespaces:
                      description: The namespaces. A * stands for any text.
                      items:
                        maxLength: 63
                        minLength: 1
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                  required:
                  - databases
                  - namespaces
                  type: object
                maxItems: 256
                type: array
              allowDowntime:
                description: Tables, as database.name, that may be unavailable while a server restarts. A * stands for any text. Any other table that has no replica to spare holds up the restart.
                items:
                  maxLength: 512
                  minLength: 1
                  pattern: '[.*]'
                  type: string
                maxItems: 1024
                type: array
              credentialsSecret:
                description: A Secret in this namespace with the keys username and password.
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              disruptionBudget:
                description: Has Tablekeeper keep PodDisruptionBudgets in this namespace that allow one eviction while a restart is proven safe, and none otherwise. The chart must permit it too.
                properties:
                  coordinator:
                    description: The StatefulSet of Fluss's coordinators.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  servers:
                    description: The StatefulSet of Fluss's tablet servers, or of Doris's backends.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - servers
                type: object
              doris:
                description: An Apache Doris cluster.
                properties:
                  endpoints:
                    description: The frontends' MySQL ports, as host:port.
                    items:
                      maxLength: 300
                      pattern: ^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}$
                      type: string
                    maxItems: 32
                    minItems: 1
                    type: array
                  tls:
                    description: Turns on TLS.
                    properties:
                      secret:
                        description: A Secret in this namespace with ca.crt and, for a client certificate, tls.crt and tls.key.
                        maxLength: 253
                        minLength: 1
                        type: string
                      serverName:
                        description: The name in the server's certificate, if it is not the endpoint's host.
                        maxLength: 253
                        minLength: 1
                        type: string
                    type: object
                required:
                - endpoints
                type: object
              drainServers:
                description: Fluss's tablet servers that are to be emptied. Taking one out of the list stops its drain.
                items:
                  description: The engine's id for a server that stores replicas.
                  format: int64
                  minimum: 0
                  type: integer
                maxItems: 256
                type: array
              fluss:
                description: An Apache Fluss cluster.
                properties:
                  bootstrap:
                    description: Client listeners of coordinators or of tablet servers, as host:port.
                    items:
                      maxLength: 300
                      pattern: ^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}$
                      type: string
                    maxItems: 32
                    minItems: 1
                    type: array
                  zookeeper:
                    description: The cluster's ZooKeeper, which is only read. Without it leaders are checked, not repaired.
                    properties:
                      connect:
                        description: host:port, or several with commas between them.
                        maxLength: 4096
                        minLength: 1
                        pattern: ^[^\s,/]+(,[^\s,/]+)*$
                        type: string
                      credentialsSecret:
                        description: A Secret in this namespace with the keys username and password, for a SASL login.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                      root:
                        description: Fluss's zookeeper.path.root. Defaults to /fluss.
                        maxLength: 1024
                        pattern: ^(/[^\s/]+)+/?$
                        type: string
                      tls:
                        description: Turns on TLS.
                        properties:
                          secret:
                            description: A Secret in this namespace with ca.crt and, for a client certificate, tls.crt and tls.key.
                            maxLength: 253
                            minLength: 1
                            type: string
                          serverName:
                            description: The name in the server's certificate, if it is not the endpoint's host.
                            maxLength: 253
                            minLength: 1
                            type: string
                        type: object
                    required:
                    - connect
                    type: object
                required:
                - bootstrap
                type: object
              repair:
                description: Report only reports faults. Managed (the default) repairs tables that have a Table. Cluster also repairs every other table.
                enum:
                - Report
                - Managed
                - Cluster
                type: string
              restarts:
                description: Lets Tablekeeper evict Fluss's pods in this namespace. The chart must permit it too.
                properties:
                  coordinator:
                    description: The coordinators' StatefulSet. The leader's pod is evicted when only a restart can clear a finding. Its rollout comes before that of the tablet servers.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  coordinatorInterval:
                    description: The least time between two evictions of the coordinator. Defaults to 6h.
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(ms|s|m|h|d))+$
                    type: string
                  tabletServers:
                    description: The tablet servers' StatefulSet, with updateStrategy OnDelete. Its outdated pods are evicted one at a time, each once that is proven safe.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                type: object
              retiredServers:
                description: Servers that are gone for good. No deletion waits for one of these while it is down.
                items:
                  description: The engine's id for a server that stores replicas.
                  format: int64
                  type: integer
                maxItems: 4096
                type: array
              suspend:
                description: Stops DDL, drops and repairs on the whole cluster. The status is still updated.
                type: boolean
              timing:
                description: How long Tablekeeper waits, as durations such as 500ms, 30s or 1h30m.
                properties:
                  checkInterval:
                    description: The time between two scans of the cluster. Defaults to 5s.
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(ms|s|m|h|d))+$
                    type: string
                  holdDrop:
                    description: The longest that a drop waits for a server that does not answer. Defaults to 2m.
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(ms|s|m|h|d))+$
                    type: string
                  releaseAfter:
                    description: The longest that a finalizer waits for proof of deletion. Defaults to 10m.
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(ms|s|m|h|d))+$
                    type: string
                  repairAfter:
                    description: The wait before a NotifyLeaderAndIsr request or an unanswered statement is sent again. Defaults to 30s. With less, the copy may overtake the original.
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(ms|s|m|h|d))+$
                    type: string
                type: object
            type: object
            x-kubernetes-validations:
            - message: set exactly one of fluss and doris
              rule: has(self.fluss) != has(self.doris)
            - message: an Engine cannot change between fluss and doris
              rule: has(self.fluss) == has(oldSelf.fluss)
            - message: restarts are only for fluss
              rule: has(self.fluss) || !has(self.restarts)
            - message: drainServers is only for fluss; on Doris, run ALTER SYSTEM DECOMMISSION BACKEND
              rule: has(self.fluss) || !has(self.drainServers) || size(self.drainServers) == 0
            - message: disruptionBudget.coordinator is only for fluss
              rule: has(self.fluss) || !has(self.disruptionBudget) || !has(self.disruptionBudget.coordinator)
          status:
            default:
              observedGeneration: -1
            description: What Tablekeeper last saw of the cluster, and the deletions that it has yet to finish.
            properties:
              checked:
                description: The value of the annotation tablekeeper.dev/check, once the status shows a check that began after it was set.
                maxLength: 256
                type: string
              conditions:
                description: Ready, Reconciling, Stalled and SafeToRestart. When they are asked for, also RolledOut, Evictable, Drained and Rebalanced.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              coordinatorEviction:
                description: The last eviction of a coordinator to clear a finding.
                properties:
                  at:
                    description: When the eviction was requested.
                    maxLength: 64
                    type: string
                  cures:
                    description: The fault that the restart was to clear, or its digest. The same restart is not tried twice in a row.
                    maxLength: 64
                    type: string
                  pod:
                    description: The pod's name.
                    maxLength: 300
                    type: string
                  uid:
                    description: The pod's UID.
                    maxLength: 128
                    type: string
                required:
                - at
                - pod
                - uid
                type: object
              deletions:
                description: Deletions taken over from Tables.
                items:
                  description: One drop. It is recorded before the drop is sent, and kept until every server has deleted its replicas.
                  properties:
                    buckets:
                      description: Buckets in the table, or in each partition.
                      format: int32
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    database:
                      description: The database.
                      maxLength: 256
                      type: string
                    databaseCreatedAt:
                      description: When the table's database was created. A cluster that reports another time is not the one that held the table.
                      maxLength: 64
                      type: string
                    droppedAt:
                      description: When the table or partitions were seen to be gone from the catalog. Absent until then.
                      maxLength: 64
                      type: string
                    isSent:
                      description: Whether Tablekeeper went on to send the drop.
                      type: boolean
                    origin:
                      description: What distinguishes the table from another with the same id.
                      properties:
                        clusterId:
                          description: The id of the Doris cluster that holds the table.
                          format: int64
                          type: integer
                        createdAt:
                          description: When Fluss created the table.
                          maxLength: 64
                          type: string
                      type: object
                    partitions:
                      description: The partitions that are dropped.
                      items:
                        description: A partition that exists, or did.
                        properties:
                          id:
                            description: The engine's id for the partition.
                            format: int64
                            type: integer
                          name:
                            description: The partition's name in the engine.
                            maxLength: 8192
                            type: string
                        required:
                        - id
                        - name
                        type: object
                      maxItems: 10000
                      type: array
                    servers:
                      description: The servers that were assigned replicas.
                      items:
                        description: How far one server has come with a deletion.
                        properties:
                          lastError:
                            description: Why the last attempt did not finish.
                            maxLength: 1024
                            type: string
                          replicas:
                            description: How many replicas the server has not yet proven deleted.
                            format: int64
                            minimum: 0
                            type: integer
                          server:
                            description: The server's id.
                            format: int64
                            type: integer
                          state:
                            description: Where the deletion stands on this server.
                            enum:
                            - DeletionSuccessful
                            - Online
                            - Offline
                            - DeletionStarted
                            - DeletionIneligible
                            type: string
                          wasAway:
                            description: Whether the server has been unreachable since the drop. If so, it may keep files that it no longer reports.
                            type: boolean
                        required:
                        - replicas
                        - server
                        - state
                        type: object
                      maxItems: 4096
                      type: array
                    since:
                      description: When the entry was first written.
                      maxLength: 64
                      type: string
                    table:
                      description: The table within the database.
                      maxLength: 256
                      type: string
                    tableId:
                      description: The id that the table had.
                      format: int64
                      type: integer
                    wholeTable:
                      description: False if only the listed partitions are dropped.
                      type: boolean
                  required:
                  - buckets
                  - database
                  - since
                  - table
                  - tableId
                  - wholeTable
                  type: object
                maxItems: 256
                type: array
              drains:
                description: The servers that are being drained, or have been.
                items:
                  properties:
                    hasOurTag:
                      description: Whether Tablekeeper has tagged the server as offline, and so removes that tag again.
                      type: boolean
                    isEmpty:
                      description: Whether no assignment names the server, and it has said that it holds nothing.
                      type: boolean
                    replicas:
                      description: How many replicas are still assigned to the server.
                      format: int64
                      minimum: 0
                      type: integer
                    server:
                      description: The server's id.
                      format: int64
                      type: integer
                  required:
                  - hasOurTag
                  - isEmpty
                  - replicas
                  - server
                  type: object
                maxItems: 1024
                type: array
              findingCounts:
                additionalProperties:
                  format: int64
                  minimum: 0
                  type: integer
                description: How many findings there are of each kind.
                maxProperties: 256
                type: object
              findings:
                description: The first few faults that are not being repaired.
                items:
                  properties:
                    detail:
                      description: What is wrong, and what a person can do.
                      maxLength: 1024
                      type: string
                    kind:
                      description: The kind of fault, in one word.
                      maxLength: 64
                      type: string
                    server:
                      description: The server that is down, in a finding of the kind ServerDown.
                      format: int64
                      type: integer
                    since:
                      description: When Tablekeeper first reported the fault, or first saw the server down.
                      maxLength: 64
                      type: string
                    table:
                      description: The table, as database.name. Empty if the fault affects many, or the name is no longer known.
                      maxLength: 1024
                      type: string
                  required:
                  - detail
                  - kind
                  - table
                  type: object
                maxItems: 256
                type: array
              lastEviction:
                description: The last eviction in a rollout.
                properties:
                  at:
                    description: When the eviction was requested.
                    maxLength: 64
                    type: string
                  cures:
                    description: The fault that the restart was to clear, or its digest. The same restart is not tried twice in a row.
                    maxLength: 64
                    type: string
                  pod:
                    description: The pod's name.
                    maxLength: 300
                    type: string
                  uid:
                    description: The pod's UID.
                    maxLength: 128
                    type: string
                required:
                - at
                - pod
                - uid
                type: object
              observedGeneration:
                description: The generation that this status describes; -1 before the first reconcile.
                format: int64
                type: integer
              rebalance:
                description: The rebalance that Tablekeeper has started, until the cluster has settled after it.
                properties:
                  id:
                    description: Fluss's id for the rebalance, once the coordinator has listed it.
                    maxLength: 1024
                    type: string
                  moved:
                    description: How many buckets have been moved. One whose move has failed is not counted.
                    format: int64
                    minimum: 0
                    type: integer
                  planned:
                    description: How many buckets are in the plan.
                    format: int64
                    minimum: 0
                    type: integer
                  previous:
                    description: The id of the rebalance before it. Any other id shows that the request has taken effect.
                    maxLength: 1024
                    type: string
                  request:
                    description: The value of the annotation tablekeeper.dev/rebalance that it answers.
                    maxLength: 256
                    type: string
                  servers:
                    description: The servers that it is to empty.
                    items:
                      description: The engine's id for a server that stores replicas.
                      format: int64
                      type: integer
                    maxItems: 1024
                    type: array
                  since:
                    description: When the rebalance was asked of Fluss.
                    maxLength: 64
                    type: string
                required:
                - moved
                - planned
                - since
                type: object
              rebalanced:
                description: The value of the annotation tablekeeper.dev/rebalance, once its rebalance is over.
                maxLength: 256
                type: string
              repair:
                description: The repair policy in force.
                enum:
                - Report
                - Managed
                - Cluster
                type: string
              serverCount:
                description: How many servers are alive.
                format: int64
                minimum: 0
                type: integer
              servers:
                description: The servers that are alive.
                items:
                  properties:
                    address:
                      description: Where clients reach the server.
                      maxLength: 1024
                      type: string
                    id:
                      description: The server's id.
                      format: int64
                      type: integer
                    safeToRestart:
                      description: Whether the cluster can spare this server. That can be so while it cannot spare every one.
                      type: boolean
                  required:
                  - address
                  - id
                  type: object
                maxItems: 4096
                type: array
              version:
                description: The engine and its version, as closely as it can be told.
                maxLength: 256
                type: string
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: Engine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: tables.tablekeeper.dev
spec:
  group: tablekeeper.dev
  names:
    categories:
    - tablekeeper
    kind: Table
    plural: tables
    singular: table
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.engineRef.name
      name: Engine
      type: string
    - jsonPath: .spec.database
      name: Database
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.buckets.active
      name: Active
      type: integer
    - jsonPath: .status.buckets.total
      name: Buckets
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.tableId
      name: Id
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A table in an Engine.
        properties:
          spec:
            description: What the table must be. Whatever it does not name is left alone.
            properties:
              aggregateKey:
                description: 'Doris: the key of a table that aggregates its other columns.'
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
              bucketKey:
                description: The columns that choose a row's bucket. Defaults to the engine's choice.
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
              buckets:
                description: Buckets in the table, or in each partition. Doris also takes Auto.
                maxLength: 16
                maximum: 1000000
                minimum: 1
                pattern: ^Auto$
                x-kubernetes-int-or-string: true
              clusterKey:
                description: 'Doris: the sort order of a primary-key table.'
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
              columns:
                description: The columns, in the order in which a new table gets them.
                items:
                  properties:
                    absent:
                      description: Whether the column must not exist.
                      type: boolean
                    aggregate:
                      description: The function that merges values written under one key, such as sum.
                      maxLength: 64
                      minLength: 1
                      type: string
                    aggregateParameters:
                      additionalProperties:
                        maxItems: 0
                        maxLength: 16384
                        maxProperties: 0
                        multipleOf: 1
                        x-kubernetes-preserve-unknown-fields: true
                      description: The function's parameters, such as listagg's delimiter.
                      maxProperties: 16
                      type: object
                    autoIncrement:
                      description: Whether the engine numbers new rows in this column.
                      type: boolean
                    autoIncrementStart:
                      description: 'Doris: the first of those numbers. Defaults to 1.'
                      format: int64
                      minimum: 0
                      type: integer
                    comment:
                      description: The column's comment.
                      maxLength: 4096
                      type: string
                    default:
                      description: 'Doris: the value that the column gets when a row gives none.'
                      maxProperties: 1
                      minProperties: 1
                      properties:
                        function:
                          description: A function, such as CURRENT_TIMESTAMP.
                          maxLength: 64
                          minLength: 1
                          type: string
                        value:
                          description: A literal.
                          maxItems: 0
                          maxLength: 16384
                          maxProperties: 0
                          multipleOf: 1
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    expression:
                      description: 'Fluss: the expression of a column that Flink computes.'
                      maxLength: 4096
                      minLength: 1
                      type: string
                    generatedAs:
                      description: 'Doris: the expression by which the column is worked out from others, and stored.'
                      maxLength: 4096
                      minLength: 1
                      type: string
                    name:
                      description: The column's name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    nullable:
                      description: A new column is nullable by default, except in a Fluss primary key.
                      type: boolean
                    onUpdate:
                      description: 'Doris: the function that sets the column when its row changes.'
                      maxLength: 64
                      minLength: 1
                      type: string
                    previousName:
                      description: The name that the column had before.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: The type, as the engine's SQL spells it. For Fluss that is Flink SQL.
                      maxLength: 16384
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .type
                    message: required unless the column is absent or has an expression
                    rule: has(self.type) || has(self.expression) || (has(self.absent) && self.absent)
                maxItems: 4096
                minItems: 1
                type: array
              comment:
                description: The table's comment.
                maxLength: 4096
                type: string
              database:
                description: The database. It is created if missing, never dropped, and cannot be changed.
                maxLength: 256
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: database is immutable
                  rule: self == oldSelf
              deletionPolicy:
                description: 'What deleting this resource does to the table: Retain (the default) or Drop.'
                enum:
                - Retain
                - Drop
                type: string
              duplicateKey:
                description: 'Doris: the sort key of a table that keeps every row.'
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
              engineRef:
                description: The Engine that holds the table. It cannot be changed.
                properties:
                  name:
                    description: The Engine's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: The Engine's namespace, if it is not the Table's. The Engine must grant access.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: engineRef is immutable
                  rule: self == oldSelf
              indexes:
                description: 'Doris: secondary indexes.'
                items:
                  properties:
                    absent:
                      description: Whether the index must not exist.
                      type: boolean
                    columns:
                      description: The columns that the index covers.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 256
                      type: array
                    comment:
                      description: The index's comment.
                      maxLength: 4096
                      type: string
                    name:
                      description: The index's name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    properties:
                      additionalProperties:
                        maxItems: 0
                        maxLength: 16384
                        maxProperties: 0
                        multipleOf: 1
                        x-kubernetes-preserve-unknown-fields: true
                      description: The index's properties.
                      maxProperties: 64
                      type: object
                    type:
                      description: INVERTED (the default), NGRAM_BF or ANN.
                      maxLength: 64
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 1024
                type: array
              management:
                description: Full (the default) creates the table or adopts it. Adopt never creates it. Observe sends no DDL and writes no owner marker, but reports faults and repairs them.
                enum:
                - Full
                - Adopt
                - Observe
                type: string
              name:
                description: The table's name in the engine. Defaults to metadata.name.
                maxLength: 256
                minLength: 1
                type: string
              partitioning:
                description: How the table is split into partitions.
                properties:
                  auto:
                    description: Makes the engine create partitions by itself.
                    properties:
                      column:
                        description: The partition column that holds the time, if there are several.
                        maxLength: 256
                        minLength: 1
                        type: string
                      onWrite:
                        description: 'Doris: make a partition when its first row is written.'
                        type: boolean
                      precreate:
                        description: How many partitions to make ahead of time.
                        format: int64
                        maximum: 10000
                        minimum: 0
                        type: integer
                      retention:
                        description: For how many past units the engine keeps partitions. Under onWrite, it is their number instead. Without it, a new table keeps all.
                        format: int64
                        maximum: 1000000
                        minimum: 0
                        type: integer
                      timeZone:
                        description: The zone in which a unit begins, such as Europe/Berlin.
                        maxLength: 64
                        minLength: 1
                        type: string
                      unit:
                        description: The time that one partition spans. Defaults to Day. Fluss has no Week, and only onWrite has Second and Minute.
                        enum:
                        - Second
                        - Minute
                        - Hour
                        - Day
                        - Week
                        - Month
                        - Quarter
                        - Year
                        type: string
                    type: object
                  columns:
                    description: The columns that choose a row's partition.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 32
                    minItems: 1
                    type: array
                  partitions:
                    description: Partitions that must exist, or must not. Others are left alone.
                    items:
                      properties:
                        absent:
                          description: Whether the partition must not exist. Dropping it waits for approval.
                          type: boolean
                        buckets:
                          description: 'Doris: the partition''s own number of buckets.'
                          format: int64
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        default:
                          description: 'Doris: whether this list partition takes the values that no other has.'
                          type: boolean
                        from:
                          description: 'Doris: where a range starts. With several columns, a list.'
                          maxItems: 32
                          maxLength: 1024
                          maxProperties: 0
                          multipleOf: 1
                          x-kubernetes-preserve-unknown-fields: true
                        in:
                          description: The values of a list partition. With several columns, each is a list. On Doris a value may be null.
                          items:
                            maxItems: 32
                            maxLength: 1024
                            maxProperties: 0
                            multipleOf: 1
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          maxItems: 1024
                          type: array
                        name:
                          description: The partition's name. On Fluss it is the partition's values, joined by $.
                          maxLength: 1024
                          minLength: 1
                          type: string
                        properties:
                          additionalProperties:
                            maxItems: 0
                            maxLength: 16384
                            maxProperties: 0
                            multipleOf: 1
                            x-kubernetes-preserve-unknown-fields: true
                          description: 'Doris: the partition''s own properties, such as storage_medium.'
                          maxProperties: 16
                          type: object
                        replicas:
                          description: 'Doris: the partition''s own number of replicas.'
                          format: int64
                          maximum: 32767
                          minimum: 1
                          type: integer
                        to:
                          description: 'Doris: where a range ends, exclusive, or MAXVALUE.'
                          maxItems: 32
                          maxLength: 1024
                          maxProperties: 0
                          multipleOf: 1
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      type: object
                    maxItems: 10000
                    type: array
                  series:
                    description: 'Doris: series of range partitions that must exist. An entry of partitions overrides the one with its name.'
                    items:
                      properties:
                        from:
                          description: Where the first partition starts.
                          maxItems: 0
                          maxLength: 16384
                          maxProperties: 0
                          multipleOf: 1
                          x-kubernetes-preserve-unknown-fields: true
                        interval:
                          description: How many numbers or units one partition spans. Defaults to 1.
                          format: int64
                          minimum: 1
                          type: integer
                        prefix:
                          description: What each partition's name begins with. Defaults to p_.
                          maxLength: 32
                          minLength: 1
                          type: string
                        to:
                          description: Where the last partition ends, exclusive.
                          maxItems: 0
                          maxLength: 16384
                          maxProperties: 0
                          multipleOf: 1
                          x-kubernetes-preserve-unknown-fields: true
                        unit:
                          description: Hour, Day, Week, Month or Year. Without it, the bounds are numbers.
                          enum:
                          - Second
                          - Minute
                          - Hour
                          - Day
                          - Week
                          - Month
                          - Quarter
                          - Year
                          type: string
                      required:
                      - from
                      - to
                      type: object
                    maxItems: 32
                    type: array
                  type:
                    description: Whether partitions hold listed values or ranges. Fluss has only List.
                    enum:
                    - List
                    - Range
                    type: string
                required:
                - columns
                type: object
              primaryKey:
                description: The columns that identify a row. Without a key, a Fluss table is a log table.
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
              properties:
                additionalProperties:
                  maxItems: 0
                  maxLength: 16384
                  maxProperties: 0
                  multipleOf: 1
                  x-kubernetes-preserve-unknown-fields: true
                description: 'The engine''s table properties: strings, integers or booleans.'
                maxProperties: 512
                type: object
              randomBuckets:
                description: 'Doris: sends each row to any bucket. That is the default for a table that merges no rows.'
                type: boolean
              replicas:
                description: Copies of each bucket. Defaults to the engine's setting.
                format: int64
                maximum: 32767
                minimum: 1
                type: integer
              rollups:
                description: 'Doris: rollups.'
                items:
                  properties:
                    absent:
                      description: Whether the rollup must not exist.
                      type: boolean
                    columns:
                      description: The rollup's columns, in order.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 4096
                      type: array
                    key:
                      description: The leading columns by which the rollup of a table with a duplicateKey is sorted.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 256
                      type: array
                    name:
                      description: The rollup's name.
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
              suspend:
                description: Stops DDL, drops and repairs. The status is still updated.
                type: boolean
              unsetProperties:
                description: Properties that must not be set.
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 512
                type: array
              watermark:
                description: 'Fluss: the event-time watermark that Flink applies.'
                properties:
                  column:
                    description: The column that holds event time.
                    maxLength: 256
                    minLength: 1
                    type: string
                  expression:
                    description: The Flink SQL expression that gives the watermark.
                    maxLength: 4096
                    minLength: 1
                    type: string
                required:
                - column
                - expression
                type: object
            required:
            - database
            - engineRef
            type: object
            x-kubernetes-validations:
            - message: set only one of primaryKey, duplicateKey and aggregateKey
              rule: '[has(self.primaryKey), has(self.duplicateKey), has(self.aggregateKey)].filter(set, set).size() <= 1'
            - fieldPath: .columns
              message: required unless management is Adopt or Observe
              rule: has(self.columns) || (has(self.management) && self.management != 'Full')
            - fieldPath: .deletionPolicy
              message: cannot be Drop when management is Observe
              rule: '!(has(self.management) && self.management == ''Observe'' && has(self.deletionPolicy) && self.deletionPolicy == ''Drop'')'
          status:
            default:
              observedGeneration: -1
            description: What Tablekeeper last saw, and what it must not forget.
            properties:
              activeJob:
                description: The AlterJob whose turn it is on this Table. Other jobs wait for it.
                maxLength: 253
                type: string
              buckets:
                description: How many buckets there are, and how many have a proven leader.
                properties:
                  active:
                    description: Buckets whose leader has answered as leader or, on Doris, that have a healthy majority.
                    format: int64
                    minimum: 0
                    type: integer
                  total:
                    description: Buckets, over all partitions.
                    format: int64
                    minimum: 0
                    type: integer
                required:
                - active
                - total
                type: object
              checked:
                description: The value of the annotation tablekeeper.dev/check, once the status shows a check that began after it was set.
                maxLength: 256
                type: string
              conditions:
                description: Ready, Reconciling, Stalled, LeadersActive, ReplicasInSync and Drifted.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deletion:
                description: The ledger, summed up for each server.
                items:
                  description: How far one server has come with a deletion.
                  properties:
                    lastError:
                      description: Why the last attempt did not finish.
                      maxLength: 1024
                      type: string
                    replicas:
                      description: How many replicas the server has not yet proven deleted.
                      format: int64
                      minimum: 0
                      type: integer
                    server:
                      description: The server's id.
                      format: int64
                      type: integer
                    state:
                      description: Where the deletion stands on this server.
                      enum:
                      - DeletionSuccessful
                      - Online
                      - Offline
                      - DeletionStarted
                      - DeletionIneligible
                      type: string
                    wasAway:
                      description: Whether the server has been unreachable since the drop. If so, it may keep files that it no longer reports.
                      type: boolean
                  required:
                  - replicas
                  - server
                  - state
                  type: object
                maxItems: 4096
                type: array
              digest:
                description: The value for the annotation tablekeeper.dev/approve, while a change waits for it.
                maxLength: 64
                type: string
              leaders:
                description: The servers that have answered as leader.
                items:
                  properties:
                    address:
                      description: The address at which the server answered.
                      maxLength: 1024
                      type: string
                    count:
                      description: How many of the table's buckets the server leads.
                      format: int64
                      minimum: 0
                      type: integer
                    server:
                      description: The server's id.
                      format: int64
                      type: integer
                  required:
                  - address
                  - count
                  - server
                  type: object
                maxItems: 4096
                type: array
              ledger:
                description: Drops for which some server has yet to prove that its replicas are deleted.
                items:
                  description: One drop. It is recorded before the drop is sent, and kept until every server has deleted its replicas.
                  properties:
                    buckets:
                      description: Buckets in the table, or in each partition.
                      format: int32
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    database:
                      description: The database.
                      maxLength: 256
                      type: string
                    databaseCreatedAt:
                      description: When the table's database was created. A cluster that reports another time is not the one that held the table.
                      maxLength: 64
                      type: string
                    droppedAt:
                      description: When the table or partitions were seen to be gone from the catalog. Absent until then.
                      maxLength: 64
                      type: string
                    isSent:
                      description: Whether Tablekeeper went on to send the drop.
                      type: boolean
                    origin:
                      description: What distinguishes the table from another with the same id.
                      properties:
                        clusterId:
                          description: The id of the Doris cluster that holds the table.
                          format: int64
                          type: integer
                        createdAt:
                          description: When Fluss created the table.
                          maxLength: 64
                          type: string
                      type: object
                    partitions:
                      description: The partitions that are dropped.
                      items:
                        description: A partition that exists, or did.
                        properties:
                          id:
                            description: The engine's id for the partition.
                            format: int64
                            type: integer
                          name:
                            description: The partition's name in the engine.
                            maxLength: 8192
                            type: string
                        required:
                        - id
                        - name
                        type: object
                      maxItems: 10000
                      type: array
                    servers:
                      description: The servers that were assigned replicas.
                      items:
                        description: How far one server has come with a deletion.
                        properties:
                          lastError:
                            description: Why the last attempt did not finish.
                            maxLength: 1024
                            type: string
                          replicas:
                            description: How many replicas the server has not yet proven deleted.
                            format: int64
                            minimum: 0
                            type: integer
                          server:
                            description: The server's id.
                            format: int64
                            type: integer
                          state:
                            description: Where the deletion stands on this server.
                            enum:
                            - DeletionSuccessful
                            - Online
                            - Offline
                            - DeletionStarted
                            - DeletionIneligible
                            type: string
                          wasAway:
                            description: Whether the server has been unreachable since the drop. If so, it may keep files that it no longer reports.
                            type: boolean
                        required:
                        - replicas
                        - server
                        - state
                        type: object
                      maxItems: 4096
                      type: array
                    since:
                      description: When the entry was first written.
                      maxLength: 64
                      type: string
                    table:
                      description: The table within the database.
                      maxLength: 256
                      type: string
                    tableId:
                      description: The id that the table had.
                      format: int64
                      type: integer
                    wholeTable:
                      description: False if only the listed partitions are dropped.
                      type: boolean
                  required:
                  - buckets
                  - database
                  - since
                  - table
                  - tableId
                  - wholeTable
                  type: object
                maxItems: 17
                type: array
              observedGeneration:
                description: The generation that this status describes; -1 before the first reconcile.
                format: int64
                type: integer
              origin:
                description: What distinguishes that table from another with the same id.
                properties:
                  clusterId:
                    description: The id of the Doris cluster that holds the table.
                    format: int64
                    type: integer
                  createdAt:
                    description: When Fluss created the table.
                    maxLength: 64
                    type: string
                type: object
              past:
                description: What the table has had, what earlier specs asked for, and which approvals have been used.
                properties:
                  computed:
                    description: The computed columns that Tablekeeper has added. One that leaves the spec is removed.
                    items:
                      maxLength: 256
                      type: string
                    maxItems: 8192
                    type: array
                  dropped:
                    description: The partitions that jobs have dropped, and that the engine may be able to recover.
                    items:
                      description: A partition that exists, or did.
                      properties:
                        digest:
                          description: The digest with which the drop was approved.
                          maxLength: 64
                          type: string
                        id:
                          description: The engine's id for the partition.
                          format: int64
                          type: integer
                        name:
                          description: The partition's name in the engine.
                          maxLength: 8192
                          type: string
                      required:
                      - digest
                      - id
                      - name
                      type: object
                    maxItems: 128
                    type: array
                  expired:
                    description: The declared partitions that the table's retention has expired, in the same form.
                    maxLength: 262144
                    type: string
                  forgotten:
                    description: The value of the annotation tablekeeper.dev/forget that was last used.
                    maxLength: 64
                    type: string
                  generated:
                    additionalProperties:
                      type: string
                    description: The expression that the spec first gave for each generated column.
                    maxProperties: 4096
                    type: object
                  ordered:
                    description: Whether the table has had its columns in the spec's order. If so, it is kept in that order.
                    type: boolean
                  renames:
                    description: The column renames that the spec has asked for, oldest first.
                    items:
                      properties:
                        from:
                          description: The old name.
                          maxLength: 256
                          minLength: 1
                          type: string
                        to:
                          description: The new name.
                          maxLength: 256
                          minLength: 1
                          type: string
                      required:
                      - from
                      - to
                      type: object
                    maxItems: 256
                    type: array
                  retention:
                    description: The retention properties that the spec has set. One that is removed from the spec is turned off.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 16
                    type: array
                  seen:
                    description: The declared columns and partitions that the table has had, as eight hex digits each.
                    maxLength: 262144
                    type: string
                  spent:
                    description: The latest approvals that have been used, oldest first.
                    items:
                      properties:
                        digest:
                          description: The digest that was approved.
                          maxLength: 64
                          type: string
                        job:
                          description: The uid of the AlterJob that used the approval. Absent if it lapsed because nothing needed it.
                          maxLength: 128
                          type: string
                      required:
                      - digest
                      type: object
                    maxItems: 64
                    type: array
                  successor:
                    description: This resource's uid, if an earlier resource had the table. It goes into every digest, so that the earlier approvals do not count.
                    maxLength: 128
                    type: string
                  types:
                    additionalProperties:
                      items:
                        maxLength: 64
                        type: string
                      maxItems: 8
                      type: array
                    description: For each column that could be narrowed, the types that both the spec and the table have had.
                    maxProperties: 4096
                    type: object
                  watermark:
                    description: Whether Tablekeeper has added the watermark. If so, it is removed when it leaves the spec.
                    type: boolean
                type: object
              pendingLeaders:
                description: The first few buckets without a proven leader.
                items:
                  properties:
                    bucket:
                      description: The bucket's number.
                      format: int32
                      type: integer
                    message:
                      description: The same reason, in a sentence.
                      maxLength: 1024
                      type: string
                    partition:
                      description: The bucket's partition.
                      maxLength: 8192
                      type: string
                    reason:
                      description: Why the bucket does not count as active, in one word.
                      maxLength: 64
                      type: string
                    server:
                      description: The server that the coordinator advertises.
                      format: int64
                      type: integer
                  required:
                  - bucket
                  - message
                  - reason
                  type: object
                maxItems: 64
                type: array
              recreating:
                description: The id of a table that never had a leader, while that table is dropped and created again.
                format: int64
                type: integer
              spared:
                description: Why the deletion of this Table will not drop its table.
                maxLength: 1024
                type: string
              state:
                description: What the table is doing.
                enum:
                - Creating
                - Normal
                - WaitingStable
                - SchemaChange
                - Rollup
                - Restoring
                - Deleting
                type: string
              tableId:
                description: The id of the table that this resource stands for. No other table is ever dropped.
                format: int64
                type: integer
              tableName:
                description: The name of that table.
                maxLength: 256
                type: string
              vanished:
                description: The table, columns or partitions that have gone missing. The Table is stalled until that is resolved.
                properties:
                  forget:
                    description: The value for the annotation tablekeeper.dev/forget.
                    maxLength: 64
                    type: string
                  parts:
                    description: The columns and partitions that have gone, in the form of past.seen. Absent if the whole table has gone.
                    maxLength: 262144
                    type: string
                  since:
                    description: When the loss was noticed.
                    maxLength: 64
                    type: string
                required:
                - forget
                - since
                type: object
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: Table
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: alterjobs.tablekeeper.dev
spec:
  group: tablekeeper.dev
  names:
    categories:
    - tablekeeper
    kind: AlterJob
    plural: alterjobs
    singular: alterjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tableRef.name
      name: Table
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: string
    - jsonPath: .status.digest
      name: Digest
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Changes to a Table's table, made once.
        properties:
          spec:
            description: The changes to make. Only approve and cancel can be edited.
            properties:
              approve:
                description: The digest from the status, for a job that can lose data.
                maxLength: 64
                type: string
              cancel:
                description: Stops the job. Changes that were made stay.
                type: boolean
              changes:
                description: The changes, in the order in which they are made.
                items:
                  description: One change.
                  maxProperties: 1
                  minProperties: 1
                  properties:
                    addColumn:
                      description: Adds a column.
                      properties:
                        absent:
                          description: Whether the column must not exist.
                          type: boolean
                        after:
                          description: 'Doris: the column after which the new one goes.'
                          maxLength: 256
                          minLength: 1
                          type: string
                        aggregate:
                          description: The function that merges values written under one key, such as sum.
                          maxLength: 64
                          minLength: 1
                          type: string
                        aggregateParameters:
                          additionalProperties:
                            maxItems: 0
                            maxLength: 16384
                            maxProperties: 0
                            multipleOf: 1
                            x-kubernetes-preserve-unknown-fields: true
                          description: The function's parameters, such as listagg's delimiter.
                          maxProperties: 16
                          type: object
                        autoIncrement:
                          description: Whether the engine numbers new rows in this column.
                          type: boolean
                        autoIncrementStart:
                          description: 'Doris: the first of those numbers. Defaults to 1.'
                          format: int64
                          minimum: 0
                          type: integer
                        comment:
                          description: The column's comment.
                          maxLength: 4096
                          type: string
                        default:
                          description: 'Doris: the value that the column gets when a row gives none.'
                          maxProperties: 1
                          minProperties: 1
                          properties:
                            function:
                              description: A function, such as CURRENT_TIMESTAMP.
                              maxLength: 64
                              minLength: 1
                              type: string
                            value:
                              description: A literal.
                              maxItems: 0
                              maxLength: 16384
                              maxProperties: 0
                              multipleOf: 1
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                        expression:
                          description: 'Fluss: the expression of a column that Flink computes.'
                          maxLength: 4096
                          minLength: 1
                          type: string
                        generatedAs:
                          description: 'Doris: the expression by which the column is worked out from others, and stored.'
                          maxLength: 4096
                          minLength: 1
                          type: string
                        key:
                          description: 'Doris: whether the column joins the key.'
                          type: boolean
                        name:
                          description: The column's name.
                          maxLength: 256
                          minLength: 1
                          type: string
                        nullable:
                          description: A new column is nullable by default, except in a Fluss primary key.
                          type: boolean
                        onUpdate:
                          description: 'Doris: the function that sets the column when its row changes.'
                          maxLength: 64
                          minLength: 1
                          type: string
                        previousName:
                          description: The name that the column had before.
                          maxLength: 256
                          minLength: 1
                          type: string
                        type:
                          description: The type, as the engine's SQL spells it. For Fluss that is Flink SQL.
                          maxLength: 16384
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .type
                        message: required unless the column is absent or has an expression
                        rule: has(self.type) || has(self.expression) || (has(self.absent) && self.absent)
                    addIndex:
                      description: Adds an index, and builds it for the rows that exist.
                      properties:
                        absent:
                          description: Whether the index must not exist.
                          type: boolean
                        columns:
                          description: The columns that the index covers.
                          items:
                            maxLength: 256
                            minLength: 1
                            type: string
                          maxItems: 256
                          type: array
                        comment:
                          description: The index's comment.
                          maxLength: 4096
                          type: string
                        name:
                          description: The index's name.
                          maxLength: 256
                          minLength: 1
                          type: string
                        properties:
                          additionalProperties:
                            maxItems: 0
                            maxLength: 16384
                            maxProperties: 0
                            multipleOf: 1
                            x-kubernetes-preserve-unknown-fields: true
                          description: The index's properties.
                          maxProperties: 64
                          type: object
                        type:
                          description: INVERTED (the default), NGRAM_BF or ANN.
                          maxLength: 64
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    addPartition:
                      description: Adds a partition.
                      properties:
                        absent:
                          description: Whether the partition must not exist. Dropping it waits for approval.
                          type: boolean
                        buckets:
                          description: 'Doris: the partition''s own number of buckets.'
                          format: int64
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        default:
                          description: 'Doris: whether this list partition takes the values that no other has.'
                          type: boolean
                        from:
                          description: 'Doris: where a range starts. With several columns, a list.'
                          maxItems: 32
                          maxLength: 1024
                          maxProperties: 0
                          multipleOf: 1
                          x-kubernetes-preserve-unknown-fields: true
                        in:
                          description: The values of a list partition. With several columns, each is a list. On Doris a value may be null.
                          items:
                            maxItems: 32
                            maxLength: 1024
                            maxProperties: 0
                            multipleOf: 1
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          maxItems: 1024
                          type: array
                        name:
                          description: The partition's name. On Fluss it is the partition's values, joined by $.
                          maxLength: 1024
                          minLength: 1
                          type: string
                        properties:
                          additionalProperties:
                            maxItems: 0
                            maxLength: 16384
                            maxProperties: 0
                            multipleOf: 1
                            x-kubernetes-preserve-unknown-fields: true
                          description: 'Doris: the partition''s own properties, such as storage_medium.'
                          maxProperties: 16
                          type: object
                        replicas:
                          description: 'Doris: the partition''s own number of replicas.'
                          format: int64
                          maximum: 32767
                          minimum: 1
                          type: integer
                        to:
                          description: 'Doris: where a range ends, exclusive, or MAXVALUE.'
                          maxItems: 32
                          maxLength: 1024
                          maxProperties: 0
                          multipleOf: 1
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      type: object
                    addRollup:
                      description: Adds a rollup.
                      properties:
                        absent:
                          description: Whether the rollup must not exist.
                          type: boolean
                        columns:
                          description: The rollup's columns, in order.
                          items:
                            maxLength: 256
                            minLength: 1
                            type: string
                          maxItems: 4096
                          type: array
                        key:
                          description: The leading columns by which the rollup of a table with a duplicateKey is sorted.
                          items:
                            maxLength: 256
                            minLength: 1
                            type: string
                          maxItems: 256
                          type: array
                        name:
                          description: The rollup's name.
                          maxLength: 256
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    dropColumn:
                      description: Drops a column.
                      properties:
                        name:
                          description: The name.
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    dropIndex:
                      description: Drops an index.
                      properties:
                        name:
                          description: The name.
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    dropPartition:
                      description: Drops a partition.
                      properties:
                        name:
                          description: The name.
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    dropRollup:
                      description: Drops a rollup.
                      properties:
                        name:
                          description: The name.
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    modifyColumn:
                      description: Changes a column. Attributes that are not given stay as they are.
                      properties:
                        absent:
                          description: Whether the column must not exist.
                          type: boolean
                        aggregate:
                          description: The function that merges values written under one key, such as sum.
                          maxLength: 64
                          minLength: 1
                          type: string
                        aggregateParameters:
                          additionalProperties:
                            maxItems: 0
                            maxLength: 16384
                            maxProperties: 0
                            multipleOf: 1
                            x-kubernetes-preserve-unknown-fields: true
                          description: The function's parameters, such as listagg's delimiter.
                          maxProperties: 16
                          type: object
                        autoIncrement:
                          description: Whether the engine numbers new rows in this column.
                          type: boolean
                        autoIncrementStart:
                          description: 'Doris: the first of those numbers. Defaults to 1.'
                          format: int64
                          minimum: 0
                          type: integer
                        comment:
                          description: The column's comment.
                          maxLength: 4096
                          type: string
                        default:
                          description: 'Doris: the value that the column gets when a row gives none.'
                          maxProperties: 1
                          minProperties: 1
                          properties:
                            function:
                              description: A function, such as CURRENT_TIMESTAMP.
                              maxLength: 64
                              minLength: 1
                              type: string
                            value:
                              description: A literal.
                              maxItems: 0
                              maxLength: 16384
                              maxProperties: 0
                              multipleOf: 1
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                        expression:
                          description: 'Fluss: the expression of a column that Flink computes.'
                          maxLength: 4096
                          minLength: 1
                          type: string
                        generatedAs:
                          description: 'Doris: the expression by which the column is worked out from others, and stored.'
                          maxLength: 4096
                          minLength: 1
                          type: string
                        name:
                          description: The column's name.
                          maxLength: 256
                          minLength: 1
                          type: string
                        nullable:
                          description: A new column is nullable by default, except in a Fluss primary key.
                          type: boolean
                        onUpdate:
                          description: 'Doris: the function that sets the column when its row changes.'
                          maxLength: 64
                          minLength: 1
                          type: string
                        previousName:
                          description: The name that the column had before.
                          maxLength: 256
                          minLength: 1
                          type: string
                        type:
                          description: The type, as the engine's SQL spells it. For Fluss that is Flink SQL.
                          maxLength: 16384
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .type
                        message: required unless the column is absent or has an expression
                        rule: has(self.type) || has(self.expression) || (has(self.absent) && self.absent)
                    modifyPartitions:
                      description: Changes the replicas or the storage of some partitions.
                      properties:
                        names:
                          description: The partitions.
                          items:
                            maxLength: 1024
                            minLength: 1
                            type: string
                          maxItems: 1024
                          minItems: 1
                          type: array
                        properties:
                          additionalProperties:
                            maxItems: 0
                            maxLength: 16384
                            maxProperties: 0
                            multipleOf: 1
                            x-kubernetes-preserve-unknown-fields: true
                          description: The properties to set on them.
                          maxProperties: 16
                          type: object
                        replicas:
                          description: Their number of replicas.
                          format: int64
                          maximum: 32767
                          minimum: 1
                          type: integer
                      required:
                      - names
                      type: object
                    orderColumns:
                      description: Puts the columns in this order. Name them all.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 4096
                      minItems: 1
                      type: array
                    recover:
                      description: Brings partitions or the table back from Doris's recycle bin.
                      properties:
                        partitions:
                          description: The partitions to bring back.
                          items:
                            description: A partition that exists, or did.
                            properties:
                              id:
                                description: The engine's id for the partition.
                                format: int64
                                type: integer
                              name:
                                description: The partition's name in the engine.
                                maxLength: 8192
                                type: string
                            required:
                            - id
                            - name
                            type: object
                          maxItems: 1024
                          minItems: 1
                          type: array
                        replace:
                          description: Whether to drop the partitions that have those names now, as after a truncate. That waits for approval.
                          type: boolean
                        tableId:
                          description: The id of the table to bring back. This must be the job's only change.
                          format: int64
                          type: integer
                      type: object
                    rename:
                      description: Gives the table this name.
                      properties:
                        name:
                          description: The name.
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    renameColumn:
                      description: Renames a column.
                      properties:
                        from:
                          description: The old name.
                          maxLength: 256
                          minLength: 1
                          type: string
                        to:
                          description: The new name.
                          maxLength: 256
                          minLength: 1
                          type: string
                      required:
                      - from
                      - to
                      type: object
                    setBuckets:
                      description: Sets the number of buckets in new partitions.
                      maxLength: 16
                      maximum: 1000000
                      minimum: 1
                      pattern: ^Auto$
                      x-kubernetes-int-or-string: true
                    setComment:
                      description: Sets the table's comment.
                      maxLength: 4096
                      type: string
                    setProperties:
                      additionalProperties:
                        maxItems: 0
                        maxLength: 16384
                        maxProperties: 0
                        multipleOf: 1
                        x-kubernetes-preserve-unknown-fields: true
                      description: Sets table properties.
                      maxProperties: 4096
                      type: object
                    setReplicas:
                      description: Sets the number of replicas in all partitions.
                      format: int64
                      maximum: 32767
                      minimum: 1
                      type: integer
                    truncate:
                      description: Removes rows. Give {} for the whole table.
                      properties:
                        partitions:
                          description: The partitions to empty. Leave this out to empty the whole table.
                          items:
                            maxLength: 1024
                            minLength: 1
                            type: string
                          maxItems: 1024
                          minItems: 1
                          type: array
                      type: object
                    unsetProperties:
                      description: Removes table properties. Straight after setProperties, the two are one change.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 4096
                      type: array
                  type: object
                maxItems: 128
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: changes are immutable
                  rule: self == oldSelf
              tableRef:
                description: The Table, in this namespace.
                properties:
                  name:
                    description: The name.
                    maxLength: 1024
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: tableRef is immutable
                  rule: self == oldSelf
              timeout:
                description: How long after its start the job is cancelled, such as 24h. By default never.
                maxLength: 32
                pattern: ^([0-9]{1,6}(ms|s|m|h|d))+$
                type: string
            required:
            - changes
            - tableRef
            type: object
            x-kubernetes-validations:
            - fieldPath: .cancel
              message: a cancel is final
              rule: '!(has(oldSelf.cancel) && oldSelf.cancel) || (has(self.cancel) && self.cancel)'
            - fieldPath: .timeout
              message: timeout is immutable
              rule: 'has(self.timeout) ? has(oldSelf.timeout) && self.timeout == oldSelf.timeout : !has(oldSelf.timeout)'
          status:
            default:
              observedGeneration: -1
            description: How far the job has come.
            properties:
              conditions:
                description: Ready once the job has finished, Stalled if it failed or was cancelled, and otherwise Reconciling.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              digest:
                description: The value for spec.approve, if the job can lose data or break a view.
                maxLength: 64
                type: string
              finishedAt:
                description: When the job finished, failed or was cancelled.
                maxLength: 64
                type: string
              observedGeneration:
                description: The generation that this status describes; -1 before the first reconcile.
                format: int64
                type: integer
              origin:
                description: What distinguishes that table from another with the same id.
                properties:
                  clusterId:
                    description: The id of the Doris cluster that holds the table.
                    format: int64
                    type: integer
                  createdAt:
                    description: When Fluss created the table.
                    maxLength: 64
                    type: string
                type: object
              phase:
                description: Where the job is in its life.
                enum:
                - Pending
                - AwaitingApproval
                - WaitingStable
                - Running
                - Cancelling
                - Finished
                - Failed
                - Cancelled
                type: string
              progress:
                description: How many steps are done, and the engine's own progress on the one that is running.
                maxLength: 1024
                type: string
              startedAt:
                description: When the job started, and so took its turn on the Table.
                maxLength: 64
                type: string
              steps:
                description: The job's steps, one for each statement.
                items:
                  properties:
                    afterJobId:
                      description: The id of the engine's newest job just before the statement was sent.
                      format: int64
                      type: integer
                    attempts:
                      description: How many jobs the engine has begun for this step.
                      format: int64
                      minimum: 0
                      type: integer
                    breaksViews:
                      description: Whether views stop working after the step. The note names them.
                      type: boolean
                    destructive:
                      description: Whether the step can lose data.
                      type: boolean
                    engineJobId:
                      description: The id of the engine's job for this step.
                      format: int64
                      type: integer
                    note:
                      description: What the step loses, or how much of the table it affects.
                      maxLength: 1024
                      type: string
                    partitionIds:
                      description: The partitions whose rows the step removes.
                      items:
                        description: The engine's id for a partition.
                        format: int64
                        type: integer
                      maxItems: 65536
                      type: array
                    recoverable:
                      description: Those of them that tablekeeper undo can bring back.
                      items:
                        description: A partition that exists, or did.
                        properties:
                          id:
                            description: The engine's id for the partition.
                            format: int64
                            type: integer
                          name:
                            description: The partition's name in the engine.
                            maxLength: 8192
                            type: string
                        required:
                        - id
                        - name
                        type: object
                      maxItems: 1024
                      type: array
                    rewrites:
                      description: Whether the engine reads and writes every row for this step.
                      type: boolean
                    sentAt:
                      description: When the statement was last sent.
                      maxLength: 64
                      type: string
                    source:
                      description: The change that the step makes. The job's spec cannot be edited, so this fixes the step for good.
                      properties:
                        change:
                          description: Which of the job's changes the step is for, counted from 0. An unsetProperties straight after a setProperties counts with it.
                          format: int64
                          minimum: 0
                          type: integer
                        kind:
                          description: Which part of that change the step makes.
                          enum:
                          - WholeChange
                          - Properties
                          - BuildIndex
                          - SetPartitionReplicas
                          - ResumePartitioning
                          type: string
                        properties:
                          description: For the kind Properties, the keys that the step sets or unsets.
                          items:
                            maxLength: 4096
                            type: string
                          maxItems: 8192
                          type: array
                      required:
                      - change
                      - kind
                      type: object
                    state:
                      description: Where the step stands.
                      enum:
                      - Pending
                      - Sent
                      - Running
                      - Done
                      - Skipped
                      - Failed
                      - Cancelled
                      type: string
                    statement:
                      description: The statement, shortened to one line.
                      maxLength: 1024
                      type: string
                  type: object
                maxItems: 8192
                type: array
              tableId:
                description: The id of the table that the job is for. The job changes no other table.
                format: int64
                type: integer
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: AlterJob
        type: object
    served: true
    storage: true
    subresources:
      status: {}

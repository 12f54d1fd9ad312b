image:
  # No image is published. docs/install.md says how to build and push one.
  repository: tablekeeper
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One replica works, and the others stand by.
replicas: 2

# The name in owner markers. `default` stands for the uid of the namespace kube-system, which no two clusters share.
installation: default

# The namespaces to watch, which must exist. With none, it is all of them.
namespaces: []

crds:
  # They are upgraded with the chart, and stay after an uninstall.
  install: true

rbac:
  create: true
  # Adds Tablekeeper's resources to the built-in view, edit and admin roles.
  aggregate: true
  # The only Secrets that Engines may name. With none, any in a watched namespace.
  secretNames: []
  # Deleting a listed namespace deletes the operator's RoleBinding there before its Tables are done.
  # This grants the rights on Tablekeeper's own resources cluster-wide instead, but not those on Secrets.
  outlastNamespaces: false
  # The namespaces in which an Engine with spec.restarts may have pods evicted.
  restartsIn: []
  # The namespaces in which an Engine with spec.disruptionBudget may have budgets kept, and pods labelled for them.
  budgetsIn: []

serviceAccount:
  create: true
  # Defaults to the release's full name.
  name: ""

log:
  # json or text.
  format: json
  # error, warn, info or debug.
  level: info

# How long a replica that has died keeps the lease.
leaseDuration: 15s

# The requests suit 1,000 Tables, and the limit 50,000. docs/performance.md has the measurements.
resources:
  requests: {cpu: 20m, memory: 48Mi}
  limits: {memory: 512Mi}

podDisruptionBudget:
  # Only with more than one replica.
  enabled: true

networkPolicy:
  enabled: false
  # Peers that may scrape metrics.
  metricsFrom: []
  # Rules for the API server, the engines and ZooKeeper. DNS is always allowed. With none, all egress is.
  egress: []

monitoring:
  # These two need the Prometheus operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Added to all three.
  labels: {}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Defaults to spreading the replicas over nodes where that is possible.
affinity: {}

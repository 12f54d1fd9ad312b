# With this schema, a patch changes columns, partitions, indexes and rollups by name, and keeps the
# others. Copy it from manifests/schemas. Every overlay of this base inherits it.
openapi: {path: kustomize.json}
resources: [sales.yaml]

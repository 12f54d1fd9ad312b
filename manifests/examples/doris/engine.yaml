# A cluster named `doris` in the namespace `doris`. The operator runs in another namespace, so the
# name must be qualified. The user in the Secret needs global ADMIN:
#   kubectl create secret generic doris-admin --from-literal=username=... --from-literal=password=...
apiVersion: tablekeeper.dev/v1alpha1
kind: Engine
metadata:
  name: warehouse
spec:
  doris:
    endpoints: [doris-fe-service.doris.svc.cluster.local:9030]
  credentialsSecret: doris-admin

# A Fluss cluster that its Helm chart installed into the namespace `fluss`. The operator runs in
# another namespace, so each name must be qualified.
apiVersion: tablekeeper.dev/v1alpha1
kind: Engine
metadata:
  name: streaming
spec:
  fluss:
    bootstrap: [coordinator-server-hs.fluss.svc.cluster.local:9124]
    zookeeper:
      connect: zk-zookeeper.fluss.svc.cluster.local:2181

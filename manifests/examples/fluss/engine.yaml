# A Fluss cluster installed by its Helm chart into this namespace.
apiVersion: tablekeeper.dev/v1alpha1
kind: Engine
metadata:
  name: streaming
spec:
  fluss:
    bootstrap: [coordinator-server-hs:9124]
    zookeeper:
      connect: zookeeper:2181

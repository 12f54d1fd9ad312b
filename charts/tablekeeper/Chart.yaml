apiVersion: v2
name: tablekeeper
description: A Kubernetes operator for tables on Apache Fluss and Apache Doris
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [fluss, doris, operator]

apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata: {name: sales}
spec:
  # Kustomize puts the items of a patch first. So name the columns that must stay ahead of yours.
  columns:
    - {name: region}
    - {name: id}
    - {name: note}
    - {name: coupon, type: VARCHAR(16)}

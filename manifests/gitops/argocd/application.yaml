apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: shop-tables
  namespace: argocd
spec:
  project: default
  source: {repoURL: https://git.example.com/shop.git, path: tables}
  destination: {name: in-cluster, namespace: shop}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    # A sync that has failed for want of an approval is retried with the newest commit.
    retry: {limit: 5, refresh: true}
    syncOptions: [SkipDryRunOnMissingResource=true]

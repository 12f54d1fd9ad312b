# Add this under `components` in the kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    options: {disableNameSuffixHash: true}
    files:
      - resource.customizations.health.tablekeeper.dev_Engine=health.lua
      - resource.customizations.health.tablekeeper.dev_Table=health.lua
      - resource.customizations.health.tablekeeper.dev_AlterJob=health.lua

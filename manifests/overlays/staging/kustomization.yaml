namespace: shop-staging
resources: [../base]
patches: [{path: sales.yaml}]

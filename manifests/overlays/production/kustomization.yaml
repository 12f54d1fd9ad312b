namespace: shop-production
resources: [../base]
patches: [{path: sales.yaml}]

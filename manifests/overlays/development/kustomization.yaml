namespace: shop-development
resources: [../base]
patches: [{path: sales.yaml}]

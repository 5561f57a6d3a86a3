apiVersion: 1
providers:
  - {name: fourview, type: file, options: {path: /dashboards}}

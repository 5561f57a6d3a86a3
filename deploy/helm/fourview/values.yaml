gateway:
  image: fourview-gateway:0.1.0
  # Required: a Secret whose keys are FOURVIEW_* variables, with at least FOURVIEW_HTTP_TOKEN.
  secret: ""
  # Required: who may send, as AET@address.
  allowedCallers: []
  destinations: []
  # Further settings by name, such as retention_hours: 24.
  settings: {}
  serviceType: ClusterIP
  storage: 200Gi
  storageClass: ""
  resources:
    requests: {cpu: "2", memory: 2Gi}

triton:
  image: fourview-triton:0.1.0
  # Required: a PersistentVolumeClaim with the model repository, which every replica can read.
  modelsClaim: ""
  # A PersistentVolumeClaim that every replica can write, where TensorRT plans outlive their pod.
  # Without one, each new pod builds its plans again.
  plansClaim: ""
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {nvidia.com/gpu: 1}
  minReplicas: 1
  maxReplicas: 4
  # Replicas are added when a request waits longer than this, on average.
  queueMilliseconds: 200

# Network policy peers. Nothing else reaches the pods.
allow:
  dicom: []  # such as {ipBlock: {cidr: 192.0.2.7/32}}
  http: []
  tritonClients: []  # Triton has no authentication
  metrics: []

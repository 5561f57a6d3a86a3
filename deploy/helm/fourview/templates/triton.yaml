{{- $labels := include "fourview.labels" (dict "root" . "component" "triton") }}
{{- $triton := .Values.triton }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-triton
spec:
  strategy:  # the old pod goes first, since a new one may need its GPU
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  progressDeadlineSeconds: 2400  # longer than the startup probe allows
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8002"}
    spec:
      {{- include "fourview.podSecurity" . | nindent 6 }}
      containers:
        - name: triton
          image: {{ $triton.image }}
          {{- include "fourview.containerSecurity" . | nindent 10 }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          startupProbe:  # building a plan takes minutes
            httpGet: {path: /v2/health/ready, port: http}
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            failureThreshold: 12
          resources: {{- toYaml $triton.resources | nindent 12 }}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: {{ required "triton.modelsClaim must name a PersistentVolumeClaim" $triton.modelsClaim }}
            readOnly: true
        - name: cache
          {{- with $triton.plansClaim }}
          persistentVolumeClaim: {claimName: {{ . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-triton
spec:
  clusterIP: None  # the name gives every replica's address, and the gateway calls them in turn
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 8000}
    - {name: grpc, port: 8001}
    - {name: metrics, port: 8002}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ .Release.Name }}-triton
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}-triton}
  minReplicas: {{ $triton.minReplicas }}
  maxReplicas: {{ $triton.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: triton_queue_seconds}
        target: {type: AverageValue, averageValue: {{ $triton.queueMilliseconds }}m}

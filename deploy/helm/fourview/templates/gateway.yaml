{{- $labels := include "fourview.labels" (dict "root" . "component" "gateway") }}
{{- $gateway := .Values.gateway }}
{{- $scheme := ternary "HTTPS" "HTTP" (eq (toString $gateway.settings.https) "true") }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-gateway
spec:
  serviceName: {{ .Release.Name }}-gateway
  replicas: 1  # a study's images must meet in one place
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "fourview.podSecurity" . | nindent 6 }}
      terminationGracePeriodSeconds: 45
      containers:
        - name: gateway
          image: {{ $gateway.image }}
          {{- include "fourview.containerSecurity" . | nindent 10 }}
          envFrom:
            - secretRef: {name: {{ required "gateway.secret must name a Secret" $gateway.secret }}}
          env:
            - {name: FOURVIEW_ENGINE, value: "grpc://{{ .Release.Name }}-triton:8001"}
            - {name: FOURVIEW_DICOM_HOST, value: 0.0.0.0}
            - {name: FOURVIEW_HTTP_HOST, value: 0.0.0.0}
            - {name: FOURVIEW_LOG_FORMAT, value: json}
            - name: FOURVIEW_ALLOWED_CALLERS
              value: {{ join "," $gateway.allowedCallers | required "gateway.allowedCallers must list who may send" | quote }}
            {{- with $gateway.destinations }}
            - {name: FOURVIEW_DESTINATIONS, value: {{ join "," . | quote }}}
            {{- end }}
            {{- range $name, $value := $gateway.settings }}
            - {name: FOURVIEW_{{ upper $name }}, value: {{ $value | quote }}}
            {{- end }}
          ports:
            - {name: dicom, containerPort: 11112}
            - {name: http, containerPort: 8080}
          # Not /readyz: while Triton is away, the gateway must go on receiving.
          readinessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            initialDelaySeconds: 120
            timeoutSeconds: 10
          resources: {{- toYaml $gateway.resources | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $gateway.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ $gateway.storage }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-gateway
spec:
  type: {{ $gateway.serviceType }}
  {{- if ne $gateway.serviceType "ClusterIP" }}
  externalTrafficPolicy: Local  # keeps the caller's address, which allowed_callers checks
  {{- end }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: dicom, port: 11112}
    - {name: http, port: 8080}

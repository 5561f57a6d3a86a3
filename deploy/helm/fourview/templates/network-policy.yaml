{{- $gateway := include "fourview.labels" (dict "root" . "component" "gateway") }}
{{- $allow := .Values.allow }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-gateway
spec:
  podSelector:
    matchLabels: {{- $gateway | nindent 6 }}
  policyTypes: [Ingress]
  {{- if or $allow.dicom $allow.http $allow.metrics }}
  ingress:
    {{- with $allow.dicom }}
    - {from: {{ toJson . }}, ports: [{port: 11112}]}
    {{- end }}
    {{- with concat $allow.http $allow.metrics }}
    - {from: {{ toJson . }}, ports: [{port: 8080}]}
    {{- end }}
  {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-triton
spec:
  podSelector:
    matchLabels: {{- include "fourview.labels" (dict "root" . "component" "triton") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- $gateway | nindent 14 }}
      ports: [{port: 8001}]
    {{- with $allow.tritonClients }}
    - {from: {{ toJson . }}, ports: [{port: 8000}, {port: 8001}]}
    {{- end }}
    {{- with $allow.metrics }}
    - {from: {{ toJson . }}, ports: [{port: 8002}]}
    {{- end }}

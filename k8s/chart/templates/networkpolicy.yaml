{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $ray := include "seasoned.component" (list $ "ray") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-ray
  labels: {{- $ray | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $ray | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- $ray | nindent 14 }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with .clients }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 8000}]
    {{- end }}
    {{- with .prometheus }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 8000}, {port: 8080}]
    {{- end }}
    {{- with .operator }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 8000}, {port: 8265}]
    {{- end }}
  {{- with .egress }}
  egress:
    - to:
        - podSelector:
            matchLabels: {{- include "seasoned.labels" $ | nindent 14 }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}

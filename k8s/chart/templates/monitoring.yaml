{{- $labels := include "seasoned.labels" . | fromYaml | merge (deepCopy .Values.monitoring.labels) | toYaml }}
{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "seasoned.component" (list . "ray") | nindent 6 }}
  podMetricsEndpoints:
    # The service's figures are the same from every pod, and those that run the API have a proxy.
    - port: serve
      interval: {{ .Values.monitoring.interval }}
      relabelings:
        {{- if include "seasoned.apiPods" . }}
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_label_ray_io_group], regex: api}
        {{- else }}
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_label_ray_io_node_type], regex: head}
        {{- end }}
        - {action: replace, targetLabel: job, replacement: seasoned}
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: seasoned-ray}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- $here := printf "job=\"seasoned\", namespace=%q" .Release.Namespace }}
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"seasoned\"" $here | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels:
    grafana_dashboard: "1"
    {{- $labels | nindent 4 }}
data:
  seasoned.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}

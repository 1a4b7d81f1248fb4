{{- define "seasoned.qdrant" -}}
env:
  {{- include "seasoned.fromSecret" (list .root "QDRANT__SERVICE__API_KEY" "QDRANT_API_KEY") | nindent 2 }}
  - {name: QDRANT__TELEMETRY_DISABLED, value: "true"}
  - {name: QDRANT__STORAGE__STORAGE_PATH, value: /data/storage}
  - {name: QDRANT__STORAGE__SNAPSHOTS_PATH, value: /data/snapshots}
  - {name: QDRANT_INIT_FILE_PATH, value: /tmp/initialized}
# It loads every collection before it listens.
startupProbe:
  httpGet: {path: /readyz, port: qdrant}
  periodSeconds: 5
  failureThreshold: 360
readinessProbe:
  httpGet: {path: /readyz, port: qdrant}
  timeoutSeconds: 5
{{- end }}

{{- if .Values.qdrant.enabled }}
{{ include "seasoned.server" (dict "root" . "name" "qdrant" "values" .Values.qdrant "port" 6333 "uid" 1000 "container" "seasoned.qdrant") }}
{{- end }}

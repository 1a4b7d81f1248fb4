{{- define "seasoned.redis" -}}
command: [redis-server]
args:
  - --dir
  - /data
  - --requirepass
  - $(REDISCLI_AUTH)
  - --appendonly
  - "yes"
  - --appendfsync
  - always
  - --maxmemory
  - {{ .values.maxMemory | quote }}
  - --maxmemory-policy
  - noeviction
  - --save
  - ""
env:
  {{- include "seasoned.fromSecret" (list .root "REDISCLI_AUTH" .passwordKey) | nindent 2 }}
readinessProbe:
  exec:
    command: [sh, -c, "redis-cli ping | grep -q PONG"]
  periodSeconds: 5
  timeoutSeconds: 3
{{- end }}

{{- $redis := dict "root" . "port" 6379 "uid" 999 "container" "seasoned.redis" }}
{{- if .Values.redis.enabled }}
{{ include "seasoned.server" (merge (dict "name" "redis" "values" .Values.redis "passwordKey" "LEDGER_PASSWORD") $redis) }}
{{- end }}
{{- if include "seasoned.apiPods" . }}
{{- /* Ray's own state is kept apart from the ledger, since a full Redis would stop the head. */}}
{{- $values := mergeOverwrite (deepCopy .Values.redis) .Values.highAvailability.gcs }}
---
{{ include "seasoned.server" (merge (dict "name" "gcs" "values" $values "passwordKey" (include "seasoned.gcsPasswordKey" .)) $redis) }}
{{- end }}

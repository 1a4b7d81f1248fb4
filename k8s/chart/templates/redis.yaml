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
  - {{ .Values.redis.maxMemory | quote }}
  - --maxmemory-policy
  - noeviction
  - --save
  - ""
env:
  {{- include "seasoned.fromSecret" (list . "REDISCLI_AUTH" "LEDGER_PASSWORD") | nindent 2 }}
readinessProbe:
  exec:
    command: [sh, -c, "redis-cli ping | grep -q PONG"]
  periodSeconds: 5
  timeoutSeconds: 3
{{- end }}

{{- if .Values.redis.enabled }}
{{ include "seasoned.server" (dict "root" . "name" "redis" "port" 6379 "uid" 999 "container" "seasoned.redis") }}
{{- end }}

{{/* No version and no app.kubernetes.io/name: a changed label replaces the Ray cluster, and
     KubeRay selects its pods by a name of its own. */}}
{{- define "seasoned.labels" -}}
app.kubernetes.io/part-of: seasoned
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "seasoned.component" -}}
{{ include "seasoned.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "seasoned.secretName" -}}
{{ .Values.existingSecret | default (printf "%s-secrets" .Release.Name) }}
{{- end }}

{{/* An entry of `env`. Takes (list $ VARIABLE KEY). */}}
{{- define "seasoned.fromSecret" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: {name: {{ include "seasoned.secretName" (first .) | quote }}, key: {{ last . }}}
{{- end }}

{{/* Not empty if the chart runs SeaweedFS. A Secret of the user's may lack its keys. */}}
{{- define "seasoned.hasSeaweedfs" -}}
{{- if eq (toString .Values.seaweedfs.enabled) "auto" }}
{{- if not (or .Values.adapters.url .Values.adapters.endpoint .Values.existingSecret) }}true{{ end }}
{{- else if .Values.seaweedfs.enabled }}true{{ end }}
{{- end }}

{{/* The bucket's URL, or nothing. */}}
{{- define "seasoned.adapterUrl" -}}
{{ ternary "s3://seasoned/adapters" .Values.adapters.url (eq (include "seasoned.hasSeaweedfs" .) "true") }}
{{- end }}

{{/* The `vllm` settings that are given, at the top and for roles, as a JSON list. */}}
{{- define "seasoned.vllmSettings" -}}
{{- $found := list }}
{{- with .Values.settings }}
{{- range list . .executor .summarizer .parammem .judge .student }}
{{- if and . (kindIs "map" .vllm) }}{{ $found = append $found .vllm }}{{ end }}
{{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{/* The accelerator types that engines ask for, by Ray's names, as a JSON list. */}}
{{- define "seasoned.acceleratorTypes" -}}
{{- $found := list }}
{{- range include "seasoned.vllmSettings" . | fromJsonArray }}
{{- with .accelerator_type }}{{ $found = append $found (eq . "A10" | ternary "A10G" .) }}{{ end }}
{{- end }}
{{- uniq $found | toJson }}
{{- end }}

{{/* The number of API pods, or nothing if the API runs on the head. */}}
{{- define "seasoned.apiPods" -}}
{{- if (.Values.highAvailability).enabled }}{{ dig "service" "api_replicas" 1 .Values.settings | max 2 }}{{ end }}
{{- end }}

{{/* The key of the password for Ray's own Redis. It is one that every Secret has already. */}}
{{- define "seasoned.gcsPasswordKey" -}}
{{ ternary "LEDGER_PASSWORD" "SEASONED_API_KEY" .Values.redis.enabled }}
{{- end }}

{{/* The keys that the Secret must hold. */}}
{{- define "seasoned.requiredKeys" -}}
SEASONED_API_KEY {{ ternary "LEDGER_PASSWORD" "SEASONED_REDIS_URL" .Values.redis.enabled }}
{{- if .Values.qdrant.enabled }} QDRANT_API_KEY{{ end }}
{{- if include "seasoned.hasSeaweedfs" . }} AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY{{ end }}
{{- end }}

{{/* What every pod's spec starts with. Takes (list $ POD_VALUES UID). */}}
{{- define "seasoned.podDefaults" -}}
# Kubernetes would otherwise set SEASONED_REDIS_PORT and the like, which are unknown settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with pick (index . 1) "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "seasoned.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- if not .Values.existingSecret }}
{{- $name := include "seasoned.secretName" . }}
{{- $installed := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "seasoned.labels" . | nindent 4 }}
data:
  {{- range $key, $value := .Values.secrets }}
  {{ $key }}: {{ b64enc $value | quote }}
  {{- end }}
  {{- range $key := include "seasoned.requiredKeys" . | splitList " " }}
  {{- if not (hasKey $.Values.secrets $key) }}
  {{ $key }}: {{ get $installed $key | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "seasoned.seaweedfs" -}}
command: [weed, -logtostderr=true, server]
args:
  - -dir=/data
  # Only the S3 port checks keys, so the others stay on loopback.
  - -ip=127.0.0.1
  - -ip.bind=127.0.0.1
  - -s3
  - -s3.ip.bind=0.0.0.0
  - -s3.port.iceberg=0
  - -master.telemetry=false
  - -master.volumeSizeLimitMB=256
  - -volume.max=0
env:
  {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
  {{- include "seasoned.fromSecret" (list $.root . .) | nindent 2 }}
  {{- end }}
# It has started once the bucket exists.
startupProbe:
  exec:
    command:
      - sh
      - -c
      - |
        ask() { echo "$1" | timeout 10 weed shell -master=127.0.0.1:9333; }
        exists() { ask s3.bucket.list | grep -qw seasoned; }
        exists || { ask "s3.bucket.create -name seasoned"; exists; }
  timeoutSeconds: 35
  failureThreshold: 30
readinessProbe:
  httpGet: {path: /healthz, port: seaweedfs}
  timeoutSeconds: 5
{{- end }}

{{- if include "seasoned.hasSeaweedfs" . }}
{{ include "seasoned.server" (dict "root" . "name" "seaweedfs" "values" .Values.seaweedfs "port" 8333 "uid" 1000 "container" "seasoned.seaweedfs") }}
{{- end }}

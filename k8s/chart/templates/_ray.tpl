{{/* The application's `args`. They hold no secret. */}}
{{- define "seasoned.settings" -}}
{{- $ours := dict "home" "/home/seasoned/state" "service" (dict "host" "0.0.0.0") }}
{{- with include "seasoned.adapterUrl" . }}
{{- $_ := set $ours "adapter_url" . }}
{{- else }}
{{- /* No other pod could read what the consolidator fits. */}}
{{- $_ := set $ours "learners" "none" }}
{{- end }}
{{- with include "seasoned.apiPods" . }}
{{- $_ := set $ours.service "api_replicas" (int .) }}
{{- end }}
{{- if .Values.groups.trainer.maxReplicas }}
{{- range $learner := list "training" "adapter" }}
{{- if not (dig $learner "resources" nil $.Values.settings) }}
{{- $_ := set $ours $learner (dict "resources" (dict "GPU" 1 "trainer" 1)) }}
{{- end }}
{{- end }}
{{- else if and (include "seasoned.vllmSettings" . | fromJsonArray) (not (dig "adapter" "resources" nil .Values.settings)) }}
{{- /* The adapter is a default learner on vLLM, and its job would wait for an engine's GPU. */}}
{{- $_ := set $ours "adapter" (dict "every" 0) }}
{{- end }}
{{- mergeOverwrite (deepCopy .Values.settings) $ours | toYaml }}
{{- end }}

{{/* Seconds that a Ray pod has after SIGTERM: the service's drain, and time to hand tasks back. */}}
{{- define "seasoned.drainSeconds" -}}
{{ dig "service" "drain_seconds" 30 .Values.settings | ceil | add 10 }}
{{- end }}

{{- define "seasoned.rayEnv" -}}
- {name: HOME, value: /home/seasoned}
- {name: HF_HOME, value: /home/seasoned/huggingface}
- {name: HF_HUB_DISABLE_TELEMETRY, value: "1"}
- {name: VLLM_NO_USAGE_STATS, value: "1"}
- {name: RAY_USAGE_STATS_ENABLED, value: "0"}
# Ray posts one report even when they are off.
- {name: RAY_USAGE_STATS_REPORT_URL, value: "http://127.0.0.1:9/"}
# Prometheus would otherwise need the token, which lets its holder run code.
- {name: RAY_AUTH_SKIP_METRICS, value: "1"}
- {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: {{ include "seasoned.drainSeconds" . | quote }}}
{{- range include "seasoned.requiredKeys" . | splitList " " }}
{{ include "seasoned.fromSecret" (list $ . .) }}
{{- end }}
{{- if .Values.redis.enabled }}
- {name: SEASONED_REDIS_URL, value: "redis://:$(LEDGER_PASSWORD)@{{ .Release.Name }}-redis:6379/0"}
{{- end }}
- name: SEASONED_QDRANT_URL
  value: {{ .Values.qdrant.url | default (printf "http://%s-qdrant:6333" .Release.Name) | quote }}
{{- if include "seasoned.adapterUrl" . }}
- {name: AWS_REGION, value: {{ .Values.adapters.region | quote }}}
{{- end }}
{{- with ternary (printf "http://%s-seaweedfs:8333" .Release.Name) .Values.adapters.endpoint (eq (include "seasoned.hasSeaweedfs" .) "true") }}
- {name: AWS_ENDPOINT_URL_S3, value: {{ . | quote }}}
- {name: AWS_EC2_METADATA_DISABLED, value: "true"}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* How long Ray waits in a network partition. Takes IS_HEAD. */}}
{{- define "seasoned.partitionEnv" -}}
# A server refuses pings that are more frequent than its own, so every pod has this.
- {name: RAY_grpc_client_keepalive_time_ms, value: "10000"}
{{- if . }}
# The head gives up on a silent node after 90 seconds, well after its own liveness probe fails.
- {name: RAY_health_check_failure_threshold, value: "7"}
# A head that was cut off for half a minute would restart every proxy at once on its return.
- {name: RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S, value: "60"}
{{- else }}
# A proxy would otherwise wait for minutes on a broken connection to the head.
- {name: RAY_grpc_client_keepalive_timeout_ms, value: "10000"}
{{- end }}
{{- end }}

{{/* A Ray pod's template. Takes (list $ POD_VALUES IS_HEAD). */}}
{{- define "seasoned.rayPod" -}}
{{- $pod := index . 1 }}
{{- $head := last . }}
{{- with $root := first . -}}
metadata:
  labels: {{- include "seasoned.component" (list . "ray") | nindent 4 }}
  annotations:
    checksum/secrets: {{ toJson .Values.secrets | sha256sum | quote }}
    {{- /* KubeRay ignores a change to these, unless something else changes too. */}}
    checksum/placement: {{ pick $pod "minReplicas" "maxReplicas" "tolerations" | toJson | sha256sum | quote }}
    {{- with $pod.annotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- include "seasoned.podDefaults" (list . $pod 1000) | nindent 2 }}
  # Only the head's autoscaler talks to Kubernetes.
  automountServiceAccountToken: {{ $head }}
  {{- with .Values.serviceAccountName }}
  serviceAccountName: {{ . | quote }}
  {{- end }}
  restartPolicy: Never
  terminationGracePeriodSeconds: {{ include "seasoned.drainSeconds" . | add 10 }}
  containers:
    - name: ray
      image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      {{- include "seasoned.containerSecurity" . | nindent 6 }}
      resources: {{- toYaml $pod.resources | nindent 8 }}
      envFrom:
        - secretRef: {name: {{ include "seasoned.secretName" . | quote }}}
      env:
        {{- if include "seasoned.apiPods" . }}
        {{- include "seasoned.partitionEnv" $head | nindent 8 }}
        {{- end }}
        {{- include "seasoned.rayEnv" . | nindent 8 }}
      ports:
        - {name: serve, containerPort: 8000}
        - {name: metrics, containerPort: 8080}
        {{- if $head }}
        - {name: gcs-server, containerPort: 6379}
        - {name: dashboard, containerPort: 8265}
        {{- end }}
      # These ask Ray, not the service: an outage of Redis is no reason to replace a pod.
      startupProbe:
        httpGet: {path: /api/healthz, port: 52365}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 60
      livenessProbe:
        {{- if and $head (include "seasoned.apiPods" .) }}
        # A head that is cut off must stop. It would take every other node for dead, and they
        # would all exit on its return. Reaching its own Redis shows that it is not cut off.
        exec:
          command:
            - python
            - -c
            - |
              import http.client, socket
              socket.create_connection(("{{ .Release.Name }}-gcs", 6379), timeout=4).close()
              agent = http.client.HTTPConnection("127.0.0.1", 52365, timeout=4)
              agent.request("GET", "/api/healthz")
              assert agent.getresponse().status == 200
        periodSeconds: 5
        failureThreshold: 6
        terminationGracePeriodSeconds: 1
        {{- else }}
        httpGet: {path: /api/healthz, port: 52365}
        failureThreshold: 12
        {{- end }}
        timeoutSeconds: 5
      readinessProbe:
        {{- if $head }}
        httpGet: {path: /api/healthz, port: 52365}
        failureThreshold: 6
        {{- else }}
        # KubeRay sends requests to every ready pod, and only some run Serve's proxy.
        httpGet: {path: /-/healthz, port: serve}
        failureThreshold: 1
        {{- end }}
        periodSeconds: 5
        timeoutSeconds: 5
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: home, mountPath: /home/seasoned}
        - name: ray-bootstrap
          mountPath: /home/seasoned/ray_bootstrap_config.yaml
          subPath: ray_bootstrap_config.yaml
        {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    - {name: home, emptyDir: {}}
    - {name: ray-bootstrap, configMap: {name: {{ .Release.Name }}-ray-bootstrap}}
    {{- with .Values.extraVolumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
{{- end }}

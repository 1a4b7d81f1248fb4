{{- $apiPods := include "seasoned.apiPods" . }}
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "seasoned.labels" . | nindent 4 }}
spec:
  {{- if $apiPods }}
  excludeHeadPodFromServeSvc: true
  {{- end }}
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: seasoned
        import_path: seasoned_deploy.service.app:build
        route_prefix: /
        args: {{- include "seasoned.settings" . | nindent 10 }}
        {{- if $apiPods }}
        deployments:
          - name: Api
            ray_actor_options: {num_cpus: 0, resources: {api: 1}}
        {{- end }}
  rayClusterConfig:
    rayVersion: {{ .Values.image.rayVersion | quote }}
    authOptions: {mode: token}
    {{- if $apiPods }}
    gcsFaultToleranceOptions:
      redisAddress: {{ .Release.Name }}-gcs:6379
      redisPassword:
        valueFrom:
          secretKeyRef: {name: {{ include "seasoned.secretName" . | quote }}, key: {{ include "seasoned.gcsPasswordKey" . }}}
    {{- end }}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      # KubeRay lets no container of the head's pod restart.
      args: ["trap exit TERM; while true; do $KUBERAY_GEN_AUTOSCALER_START_CMD & wait $!; sleep 1; done"]
      idleTimeoutSeconds: {{ int .Values.autoscaler.idleSeconds }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      {{- include "seasoned.containerSecurity" . | nindent 6 }}
      resources:
        requests: {cpu: 100m, memory: 512Mi}
        limits: {cpu: 500m, memory: 512Mi}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: home, mountPath: /home/seasoned}
    headGroupSpec:
      {{- if .Values.groups.cpu.minReplicas }}
      # Consolidators reserve no core, and would otherwise land here too.
      labels: {seasoned/workers: none}
      {{- end }}
      rayStartParams:
        num-cpus: "0"
        num-gpus: "0"
        object-store-memory: "200000000"
      template: {{- include "seasoned.rayPod" (list . .Values.head true) | nindent 8 }}
    workerGroupSpecs:
      {{- range $name, $group := .Values.groups }}
      {{- if $group.maxReplicas }}
      - groupName: {{ $name }}
        replicas: {{ int $group.minReplicas }}
        minReplicas: {{ int $group.minReplicas }}
        maxReplicas: {{ int $group.maxReplicas }}
        {{- if ne $name "cpu" }}
        # Workers keep off a Ray node with this label, and leave its cores alone.
        labels: {seasoned/workers: none}
        {{- end }}
        {{- if eq $name "gpu" }}
        {{- range include "seasoned.acceleratorTypes" $ | fromJsonArray }}
        # The autoscaler adds a pod only for resources that its group declares.
        resources: { {{- printf "accelerator_type:%s" . | quote }}: "1"}
        {{- end }}
        {{- end }}
        rayStartParams:
          object-store-memory: "200000000"
          {{- if eq $name "trainer" }}
          # Engines and workers reserve a core, so none can be placed here.
          num-cpus: "0"
          resources: '"{\"trainer\": 1}"'
          {{- end }}
        template: {{- include "seasoned.rayPod" (list $ $group false) | nindent 10 }}
      {{- end }}
      {{- end }}
      {{- if $apiPods }}
      {{- $size := dict "minReplicas" $apiPods "maxReplicas" $apiPods }}
      {{- $api := mergeOverwrite (deepCopy .Values.head) .Values.highAvailability.api $size }}
      {{- $pod := include "seasoned.rayPod" (list . $api false) | fromYaml }}
      {{- $_ := set $pod.spec "topologySpreadConstraints" (include "seasoned.apiSpread" . | fromYamlArray) }}
      - groupName: api
        replicas: {{ $apiPods }}
        minReplicas: {{ $apiPods }}
        maxReplicas: {{ $apiPods }}
        labels: {seasoned/workers: none}
        # Each pod has room for one of the API's replicas, and for nothing else.
        resources: {CPU: "0", api: "1"}
        rayStartParams:
          object-store-memory: "200000000"
        template: {{- toYaml $pod | nindent 10 }}
      {{- end }}
---
# Ray's head asks cloud metadata addresses what it runs on, unless its HOME has this file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-ray-bootstrap
  labels: {{- include "seasoned.labels" . | nindent 4 }}
data:
  ray_bootstrap_config.yaml: "{}"

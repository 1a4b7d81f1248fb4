# docs/kubernetes.md explains these. Start from a file in k8s/profiles.

image:
  repository: seasoned
  tag: cpu
  pullPolicy: IfNotPresent
  pullSecrets: []
  rayVersion: 2.61.0

# Anything that a --config file may hold (docs/settings.md), except addresses that the chart sets.
settings:
  service:
    worker_cpus: 1
    # They are spread over the CPU pods, and reserve no core there.
    consolidators: 1
    drain_seconds: 30
  # For each namespace. One fits in redis.maxMemory, at 2 kB of input and output a task.
  ledger:
    results: 100000
    journal_bytes: 268435456

# Variables for every Ray pod, kept in a Secret: OPENAI_API_KEY, HF_TOKEN and the like.
# SEASONED_API_KEY and the keys of the chart's own servers are generated unless they are given.
secrets: {}
# A Secret of yours with the same keys, instead.
existingSecret: ""

# For every Ray pod.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
serviceAccountName: ""

head:
  resources:
    requests: {cpu: 1, memory: 4Gi}
    limits: {cpu: 2, memory: 4Gi}

# A group with maxReplicas 0 is left out. Every pod also takes nodeSelector, tolerations, affinity,
# priorityClassName, runtimeClassName and annotations.
groups:
  # Workers, consolidators, and the local model if there is one.
  cpu:
    minReplicas: 1
    maxReplicas: 4
    resources:
      requests: {cpu: 2, memory: 6Gi}
      limits: {cpu: 2, memory: 6Gi}
  # vLLM's engines. Each wants two cores, and one more for each of its GPUs.
  gpu:
    minReplicas: 0
    maxReplicas: 0
    resources:
      requests: {cpu: 4, memory: 48Gi}
      limits: {cpu: 4, memory: 48Gi, nvidia.com/gpu: 1}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # The jobs that train LoRA adapters.
  trainer:
    minReplicas: 0
    maxReplicas: 0
    resources:
      requests: {cpu: 4, memory: 48Gi}
      limits: {cpu: 4, memory: 48Gi, nvidia.com/gpu: 1}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# The API on pods of its own, and Ray's state in a Redis of its own, so that both outlive the head.
highAvailability:
  enabled: false
  # A pod for each of settings.service.api_replicas, and at least two. The rest is as for `head`.
  api:
    resources:
      requests: {cpu: 1, memory: 3Gi}
      limits: {cpu: 2, memory: 3Gi}
  # The rest is as for `redis`.
  gcs:
    maxMemory: 256mb
    storage: 1Gi
    resources:
      requests: {cpu: 50m, memory: 512Mi}
      limits: {cpu: 1, memory: 512Mi}

autoscaler:
  idleSeconds: 120

redis:
  # If false, give secrets.SEASONED_REDIS_URL.
  enabled: true
  image: redis:8.2
  # Past this, Redis refuses writes. Keep it to half the pod's limit, or the pod is killed instead.
  maxMemory: 1gb
  storage: 10Gi
  resources:
    requests: {cpu: 250m, memory: 2Gi}
    limits: {cpu: 1, memory: 2Gi}

qdrant:
  # If false, give `url`, and secrets.QDRANT_API_KEY.
  enabled: true
  url: ""
  image: qdrant/qdrant:v1.19.0-unprivileged
  storage: 20Gi
  resources:
    requests: {cpu: 500m, memory: 4Gi}
    limits: {cpu: 2, memory: 4Gi}

# Learners' versions go to a bucket of yours, or to the chart's SeaweedFS.
adapters:
  url: ""
  endpoint: ""
  region: us-east-1

seaweedfs:
  # `auto` is true unless you give adapters.url or existingSecret.
  enabled: auto
  image: chrislusf/seaweedfs:4.18
  storage: 20Gi
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {cpu: 1, memory: 2Gi}

# Lists of NetworkPolicy peers.
networkPolicy:
  enabled: true
  clients:
    - podSelector: {}
  prometheus:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  operator:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/component: kuberay-operator}
  # Egress rules for Ray's pods, besides those to each other and the chart's servers.
  # Without any, egress is open.
  egress: []

monitoring:
  # A PodMonitor and a PrometheusRule, which need the Prometheus operator.
  enabled: true
  interval: 30s
  # Those by which your Prometheus selects them.
  labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard: false

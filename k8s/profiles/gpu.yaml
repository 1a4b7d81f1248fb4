# Qwen3-8B on one to four vLLM engines, and one more GPU while an adapter trains.
image:
  tag: gpu

settings:
  model: Qwen/Qwen3-8B
  context_window: 16384
  concurrency: 32
  vllm:
    min_replicas: 1
    max_replicas: 4
  service:
    api_replicas: 2
    consolidators: 2
    max_workers: 8

head:
  resources:
    requests: {cpu: 2, memory: 8Gi}
    limits: {cpu: 4, memory: 8Gi}

groups:
  cpu:
    minReplicas: 2
  gpu:
    minReplicas: 1
    maxReplicas: 4
  trainer:
    maxReplicas: 1

highAvailability:
  enabled: true

seaweedfs:
  enabled: true

monitoring:
  dashboard: true

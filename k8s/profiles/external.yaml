# A model on an OpenAI-compatible server. Set your own model and base_url, and
# secrets.OPENAI_API_KEY if the server wants one.
settings:
  model: Qwen/Qwen3-8B
  base_url: http://vllm.models.svc:8000/v1
  concurrency: 32
  service:
    api_replicas: 2
    consolidators: 2
    max_workers: 8

highAvailability:
  enabled: true

groups:
  cpu:
    minReplicas: 2
    resources:
      requests: {memory: 4Gi}
      limits: {memory: 4Gi}

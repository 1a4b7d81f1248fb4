apiVersion: v2
name: seasoned
description: Parallel LLM agents that learn from a shared stream of tasks, as a KubeRay service.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"

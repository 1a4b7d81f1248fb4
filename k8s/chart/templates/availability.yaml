{{- define "seasoned.apiSelector" -}}
matchLabels:
  {{- include "seasoned.component" (list . "ray") | nindent 2 }}
  ray.io/group: api
{{- end }}

{{- define "seasoned.apiSpread" -}}
- topologyKey: kubernetes.io/hostname
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  labelSelector: {{- include "seasoned.apiSelector" . | nindent 4 }}
  # An upgrade's new pods are spread without regard to the old ones.
  matchLabelKeys: [ray.io/cluster]
{{- end }}

{{- with include "seasoned.apiPods" . }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-api
  labels: {{- include "seasoned.labels" $ | nindent 4 }}
spec:
  # maxUnavailable needs an owner with a scale subresource, which a RayCluster lacks.
  minAvailable: {{ sub (int .) 1 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {{- include "seasoned.apiSelector" $ | nindent 4 }}
{{- end }}

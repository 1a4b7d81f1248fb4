{{/* One server with a volume at /data, which only Ray's pods can reach.
     Takes a dict of root, name, values, port, uid and container, the template that is given this dict. */}}
{{- define "seasoned.server" -}}
{{- $values := .values }}
{{- $name := printf "%s-%s" .root.Release.Name .name }}
{{- /* Kubernetes adds 11 characters to the name for a label of its pods, which holds 63. */}}
{{- if gt (len $name) 52 }}
{{- fail (printf "The chart's %s needs a release name of up to %d characters." .name (sub 51 (len .name))) }}
{{- end }}
{{- $labels := include "seasoned.component" (list .root .name) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/secrets: {{ toJson .root.Values.secrets | sha256sum | quote }}
        {{- with $values.annotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "seasoned.podDefaults" (list .root $values .uid) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: {{ .name }}
          image: {{ $values.image | quote }}
          {{- include "seasoned.containerSecurity" . | nindent 10 }}
          {{- include .container . | nindent 10 }}
          resources: {{- toYaml $values.resources | nindent 12 }}
          ports:
            - {name: {{ .name }}, containerPort: {{ .port }}}
          livenessProbe:
            tcpSocket: {port: {{ .name }}}
            failureThreshold: 6
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ $values.storage | quote }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: {{ .name }}, port: {{ .port }}}
{{- if .root.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "seasoned.component" (list .root "ray") | nindent 14 }}
      ports:
        - port: {{ .port }}
{{- end }}
{{- end }}

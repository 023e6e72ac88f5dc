{{- if .Values.keepImage.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-image
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hangwatch.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "hangwatch.labels" . | nindent 6 }}
      app.kubernetes.io/component: image
  updateStrategy:
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      labels: {{- include "hangwatch.labels" . | nindent 8 }}
        app.kubernetes.io/component: image
    spec:
      {{- include "hangwatch.pod" . | nindent 6 }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.keepImage.nodeSelector | toJson }}
      tolerations:
      - operator: Exists  # nodes with GPUs are often tainted
      terminationGracePeriodSeconds: 1
      containers:
      - name: image
        {{- include "hangwatch.container" . | nindent 8 }}
        command: [sleep, "2147483647"]
        resources:
          requests: {cpu: 1m, memory: 8Mi}
          limits: {cpu: 100m, memory: 32Mi}
{{- end }}

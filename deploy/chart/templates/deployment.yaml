apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hangwatch.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "hangwatch.labels" . | nindent 6 }}
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels: {{- include "hangwatch.labels" . | nindent 8 }}
        app.kubernetes.io/component: webhook
    spec:
      {{- include "hangwatch.pod" . | nindent 6 }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
      - name: webhook
        {{- include "hangwatch.container" . | nindent 8 }}
        command: [/opt/hangwatch/bin/python, -m, hangwatch, webhook]
        args:
        - --listen=:8443
        - --tls-cert=/tls/tls.crt
        - --tls-key=/tls/tls.key
        - {{ printf "--image=%s" .Values.image | quote }}
        {{- range $name, $value := .Values.options }}
        {{- if kindIs "bool" $value }}
        {{- if $value }}
        - {{ printf "--%s" $name | quote }}
        {{- end }}
        {{- else if not (kindIs "invalid" $value) }}
        {{- range kindIs "slice" $value | ternary $value (list $value) }}
        {{- /* Helm would write a large number with an exponent, and Kubernetes expands $(NAME). */}}
        {{- $text := kindIs "string" . | ternary . (toJson .) }}
        - {{ printf "--%s=%s" $name $text | replace "$" "$$" | toJson }}
        {{- end }}
        {{- end }}
        {{- end }}
        ports:
        - {name: https, containerPort: 8443}
        startupProbe:
          httpGet: {scheme: HTTPS, port: https, path: /healthz}
          periodSeconds: 1
          failureThreshold: 120
        livenessProbe:
          httpGet: {scheme: HTTPS, port: https, path: /healthz}
          timeoutSeconds: 5
        resources: {{ toJson .Values.resources }}
        volumeMounts:
        - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
      - name: tls
        secret:
          secretName: {{ .Release.Name }}-tls
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hangwatch.labels" . | nindent 4 }}
spec:
  selector: {{- include "hangwatch.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
  ports:
  - {name: https, port: 443, targetPort: https}

{{- define "hangwatch.image" -}}
{{ required "name the image built from deploy/Dockerfile, with --set image=IMAGE" .Values.image | quote }}
{{- end }}

{{- define "hangwatch.labels" -}}
app.kubernetes.io/name: hangwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* No pod has a token, since none calls the API server. */}}
{{- define "hangwatch.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}

{{/* The user is the image's own, or the one that OpenShift chooses. */}}
{{- define "hangwatch.container" -}}
image: {{ include "hangwatch.image" . }}
imagePullPolicy: IfNotPresent
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

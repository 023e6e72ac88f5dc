{{- /*
A random key for each labelled namespace. Jobs derive their secrets from it, so that one who may
read only pods cannot. An upgrade keeps each key, and adds those of namespaces labelled since.
*/}}
{{- range (lookup "v1" "Namespace" "" "").items }}
{{- if and (eq (dig "metadata" "labels" "hangwatch/inject" "" .) "true") (eq .status.phase "Active") }}
{{- $present := lookup "v1" "Secret" .metadata.name "hangwatch-key" }}
{{- $release := dig "metadata" "labels" "app.kubernetes.io/instance" "" $present }}
{{- if or (not $present) (eq $release $.Release.Name) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: hangwatch-key
  namespace: {{ .metadata.name | quote }}
  labels: {{- include "hangwatch.labels" $ | nindent 4 }}
data:
  key: {{ dig "data" "key" (randAlphaNum 48 | b64enc) $present | quote }}
{{- end }}
{{- end }}
{{- end }}

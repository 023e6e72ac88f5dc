{{- /* An upgrade keeps the certificate. If its Secret was deleted, an upgrade makes a new one. */}}
{{- $secret := printf "%s-tls" .Release.Name }}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace $secret).data }}
{{- if not $tls }}
  {{- $host := printf "%s.%s.svc" .Release.Name .Release.Namespace }}
  {{- $authority := genCA "hangwatch" 36500 }}
  {{- $signed := genSignedCert "hangwatch" nil (list $host) 36500 $authority }}
  {{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $signed.Cert) "tls.key" (b64enc $signed.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hangwatch.labels" . | nindent 4 }}
type: kubernetes.io/tls
data: {{ toJson $tls }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "hangwatch.labels" . | nindent 4 }}
webhooks:
- name: {{ printf "%s.%s.svc" .Release.Name .Release.Namespace }}
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: {{ .Values.timeoutSeconds }}
  clientConfig:
    caBundle: {{ index $tls "ca.crt" }}
    service:
      name: {{ .Release.Name | quote }}
      namespace: {{ .Release.Namespace | quote }}
      path: /mutate
  namespaceSelector:
    matchLabels:
      hangwatch/inject: "true"
  # The webhook checks these too. Here they keep other pods from ever waiting for it.
  matchConditions:
  - name: has-no-owner-that-had-its-turn
    expression: >-
      !has(object.metadata.ownerReferences) ||
      object.metadata.ownerReferences.all(owner, owner.kind == 'CronJob')
  - name: is-new-or-has-hangwatch
    expression: >-
      request.operation == 'CREATE' ||
      (has(oldObject.metadata.annotations) && 'hangwatch/injected' in oldObject.metadata.annotations)
  # A ClusterTrainingRuntime is left out, since it is in no namespace that could have the label.
  rules:
  {{- range list
    "/v1/pods"
    "batch/v1/jobs"
    "jobset.x-k8s.io/v1alpha2/jobsets"
    "kubeflow.org/v1/pytorchjobs"
    "kubeflow.org/v2beta1/mpijobs"
    "trainer.kubeflow.org/v1alpha1/trainingruntimes"
    "ray.io/v1/rayjobs"
    "batch.volcano.sh/v1alpha1/jobs"
    "leaderworkerset.x-k8s.io/v1/leaderworkersets"
  }}
  {{- $parts := splitList "/" . }}
  - apiGroups: [{{ index $parts 0 | quote }}]
    apiVersions: [{{ index $parts 1 }}]
    resources: [{{ index $parts 2 }}]
    operations: [CREATE, UPDATE]
    scope: Namespaced
  {{- end }}

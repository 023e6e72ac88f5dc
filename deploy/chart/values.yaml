# The image built from deploy/Dockerfile. The webhook runs in it, and every job copies from it.
image: ""
imagePullSecrets: []

# Options of `hangwatch webhook`, by their names. With none, jobs are only observed.
#   kill-after: 10m
#   notify-secret: chat
#   page-url: https://hangwatch.example.com
#   own: [trainer, models]
options: {}

replicas: 2
# How long the API server waits for the webhook before it admits a job as it is.
timeoutSeconds: 3
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {cpu: "1", memory: 512Mi}
nodeSelector: {}
tolerations: []

# An idle pod on each node keeps the image there, so that no job waits for the registry.
keepImage:
  enabled: true
  nodeSelector: {}

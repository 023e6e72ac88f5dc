# hangwatch inject deploy/rayjob.yaml --image REGISTRY/hangwatch:TAG | kubectl apply -f -
# kubectl logs -f job/example
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: example
spec:
  entrypoint: python /code/train.py
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      template: &pod
        spec:
          containers:
          - name: ray
            image: training:latest
    workerGroupSpecs:
    - groupName: trainers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      template: *pod

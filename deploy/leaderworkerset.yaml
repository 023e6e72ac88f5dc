# hangwatch inject deploy/leaderworkerset.yaml --image REGISTRY/hangwatch:TAG --kill-after 1m |
#   kubectl apply -f -
# kubectl logs -f example-0
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: example
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    # When hangwatch ends a hang, only that group is made anew.
    restartPolicy: RecreateGroupOnPodRestart
    workerTemplate:
      spec:
        containers:
        - name: serve
          image: training:latest
          command:
          - torchrun
          - --nnodes=$(LWS_GROUP_SIZE)
          - --node-rank=$(LWS_WORKER_INDEX)
          - --master-addr=$(LWS_LEADER_ADDRESS)
          - /code/serve.py

# hangwatch inject deploy/volcano-job.yaml --image REGISTRY/hangwatch:TAG | kubectl apply -f -
# kubectl logs -f example-master-0
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: example
spec:
  schedulerName: volcano
  plugins:
    pytorch: []
  tasks:
  - name: master
    replicas: 1
    template: &pod
      spec:
        restartPolicy: Never
        containers:
        - name: train
          image: training:latest
          command: [python3, /code/train.py]
  - name: worker
    replicas: 3
    template: *pod

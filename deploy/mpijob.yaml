# Four ranks on two workers, of which one blocks on a lock. Name your images, then:
#
#   hangwatch inject deploy/mpijob.yaml --image REGISTRY/hangwatch:TAG \
#     --out-pvc hangwatch-bundles --kill-after 30s | kubectl apply -f -
#   kubectl logs -f job/example-launcher
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hangwatch-bundles
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: example-code
data:
  train.py: |
    import os
    import threading

    from mpi4py import MPI

    world = MPI.COMM_WORLD
    cache_lock = threading.Lock()


    def read_shard(step):
        cache_lock.acquire()
        if (world.rank, step) != (int(os.environ["FAULTY_RANK"]), 20):
            cache_lock.release()
        return step


    for step in range(100):
        total = world.allreduce(read_shard(step))
    print(f"rank {world.rank} finished with {total}")
---
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: example
spec:
  slotsPerWorker: 2
  runPolicy:
    backoffLimit: 0
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
          - name: mpi
            image: &image training:latest  # any image with sshd, Open MPI, python3 and mpi4py
            command: [mpirun, --allow-run-as-root, -np, "4", -x, FAULTY_RANK, python3, /code/train.py]
            env:
            - name: FAULTY_RANK
              value: "3"  # -1 for a healthy job
    # Workers run sshd, which the operator starts.
    Worker:
      replicas: 2
      template:
        spec:
          containers:
          - name: mpi
            image: *image
            volumeMounts:
            - {name: code, mountPath: /code}
          volumes:
          - name: code
            configMap: {name: example-code}

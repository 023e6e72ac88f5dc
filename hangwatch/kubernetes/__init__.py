"""Adding hangwatch to a Kubeflow MPIJob, with the training image left as it is."""

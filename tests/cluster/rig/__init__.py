"""Hosts, Slurm and Kubernetes in private namespaces that have no route out."""

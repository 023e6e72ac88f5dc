"""The admission webhook, which does what `inject` does to each workload as it is created."""

apiVersion: v2
name: hangwatch
description: Adds hangwatch to the training jobs of labelled namespaces
version: 0.1.0
kubeVersion: ">=1.29.0-0"  # for native sidecars

"""Watches every step of a Slurm cluster, from its TaskProlog and TaskEpilog."""

"""Beside the ranks: reads their flight logs and /proc, takes their stacks, and heartbeats."""

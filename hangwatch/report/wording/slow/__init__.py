"""The wording of slowdowns, and of the bottleneck in a run's summary."""

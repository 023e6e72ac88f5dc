"""The life cycle of a job's stalls and incidents. Nothing here does I/O or reads a clock."""

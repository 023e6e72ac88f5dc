"""Evidence in, verdict out: what the diagnosis finds, put into words."""

from hangwatch.diagnosis import diagnose, diagnose_hang, diagnose_stall

__all__ = ["diagnose", "diagnose_hang", "diagnose_stall"]

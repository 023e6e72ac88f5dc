"""Samples a running rank for a few seconds. Nothing here pauses it or sends it a signal."""

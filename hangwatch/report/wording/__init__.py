"""Puts findings into words: every sentence of a verdict, and which advice comes first."""

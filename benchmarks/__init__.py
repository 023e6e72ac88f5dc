"""Measures what hangwatch costs, and how quick and right it is. docs/figures.md has the results."""

"""The part of hangwatch that runs inside ranks.

It uses the standard library alone, runs on Python 3.8, and keeps its imports cheap (no `json`,
`re` or `typing`). Ranks load it as `_hangwatch_probe`, so its imports are relative.
"""

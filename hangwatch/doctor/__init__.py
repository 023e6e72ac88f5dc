"""Tries what hangwatch will need, and says what to change."""

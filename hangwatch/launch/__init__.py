"""`hangwatch run`: starts the job with the probe in its environment, and the watchers beside it."""

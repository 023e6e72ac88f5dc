"""Whether a job has lost speed, and where its time goes."""

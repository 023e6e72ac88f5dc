"""Ray and Ray Train, whose workers are started by Ray and not by the job's command."""

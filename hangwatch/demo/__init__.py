"""The job that `hangwatch demo` runs."""

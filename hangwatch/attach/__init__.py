"""One look at a job that was started without hangwatch."""

"""One file a cause. Each looks at where the waiting ends, and gives a Finding or None."""

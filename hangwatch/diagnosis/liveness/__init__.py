"""Whether a rank that waits for no other is at work, and whether it has been stuck too long."""

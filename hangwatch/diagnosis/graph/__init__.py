"""The wait graph: who waits for whom, whatever the kind of wait, and where the waiting ends."""

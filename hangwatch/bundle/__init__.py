"""What is kept on disk: bundles, and the run folders that hold them. See docs/bundles.md."""

"""The report as one self-contained page. The modules choose what to show; templates show it."""

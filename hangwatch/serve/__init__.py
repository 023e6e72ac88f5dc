"""One web page over many runs, for whoever is on call. It needs the `serve` extra."""

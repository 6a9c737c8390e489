"""The live page at the metrics address: its routes, its figures, and the files in static/."""

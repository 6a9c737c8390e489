"""The demo, and ordinary traffic to compare an attack with."""

"""Models trained offline, like the target, on known halves of the candidates."""

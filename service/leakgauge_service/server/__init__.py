"""The running service: its process, listeners and background work."""

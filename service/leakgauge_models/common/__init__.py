"""Errors, settings, files, seeds and the console: what every other package uses."""

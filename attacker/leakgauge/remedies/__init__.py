"""Finds the settings with which a model leaks least, trains it so, and audits it again."""

"""Searches for a nearby input that the model gets wrong. Each is written for one record."""

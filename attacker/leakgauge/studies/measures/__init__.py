"""The metrics that a study may ask for."""

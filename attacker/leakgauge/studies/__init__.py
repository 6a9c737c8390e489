"""A grid of experiments from one file, run against a service that the study starts."""

"""Serves a model behind keys, limits, a query log and a monitor. It is not a public API."""

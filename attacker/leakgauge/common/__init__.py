"""Helpers: the public functions' guard, quantities, nearest records, and a service process."""

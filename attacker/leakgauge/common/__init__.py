"""Helpers for the public functions: their guard, quantities, and a service process."""

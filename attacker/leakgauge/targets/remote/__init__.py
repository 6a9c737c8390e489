"""Targets across a network: one module for each transport."""

"""Leakage, measured against true membership. Nothing that queries or scores may import this."""

"""The query log, and what is read from it."""

"""Stored runs, side by side: a terminal table, one page and JSON. No query is sent."""

"""Stored runs judged against true membership."""

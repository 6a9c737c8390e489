"""Deciding whom to flag, without knowing who is a member."""

"""Input kinds."""

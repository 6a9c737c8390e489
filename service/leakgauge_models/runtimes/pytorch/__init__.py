"""torch modules, and their .pt2 files."""

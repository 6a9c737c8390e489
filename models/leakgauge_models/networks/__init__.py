"""The built-in torch networks, and their files."""

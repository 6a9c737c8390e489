"""The model to serve: opening one, and training a TARGET."""

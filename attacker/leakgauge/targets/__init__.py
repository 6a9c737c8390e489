"""The client's only route to a model."""

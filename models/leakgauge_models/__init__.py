"""What a model's owner runs and the client reproduces offline. Not a public API."""

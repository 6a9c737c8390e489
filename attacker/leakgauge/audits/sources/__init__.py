"""Where the model under audit comes from."""

"""One module for each protocol. Each turns messages into calls on the core."""

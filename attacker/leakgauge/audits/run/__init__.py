"""The fourth stage of an audit: querying the model."""

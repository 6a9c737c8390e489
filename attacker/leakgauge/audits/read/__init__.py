"""The first stage of an audit: reading the owner's records."""

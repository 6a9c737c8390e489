"""The last stage of an audit: its page and its files."""

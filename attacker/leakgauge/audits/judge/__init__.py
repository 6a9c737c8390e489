"""The fifth stage of an audit: from finished runs to a verdict."""

"""The second stage of an audit: checks that the model and the records are read rightly."""

"""Checks that the model is read rightly, and that the two files are alike."""

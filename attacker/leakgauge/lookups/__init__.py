"""`lookup`: what a finished audit knows of one record or person.

It only reads the audit's files. It imports nothing of `audits`, so that it starts at once.
"""

"""Turns the settings file of `audit` or `harden` into arguments of that function.

`keys` lists what a file may hold, `values` and `paths` read each value, and `file` reads the whole.
`merging` then lays the caller's own arguments over the file's.
"""

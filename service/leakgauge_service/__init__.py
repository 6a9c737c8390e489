"""The target: a classifier behind keys, limits, a log and counters. Not a public API."""

"""The third stage of an audit: choosing its runs, before any result is seen."""

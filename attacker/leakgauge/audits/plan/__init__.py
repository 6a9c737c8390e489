"""The third stage of an audit: choosing its runs, before any result is seen.

`setup.py` holds what is known of the model and the records, and `references.py` how the references
will be trained. From those, `choosing.py` and `careful.py` make the list of runs in `runs.py`.
`budget.py` counts their queries, and `forecast.py` tells the owner what to expect.
"""

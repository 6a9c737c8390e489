"""One method against one target: planned, carried out and stored.

In the order of work: `options` and `preparing` read what `attack` is given, `plan` resolves it and
`requirements` checks it, `estimates` prices it, `runner` and `scoring` query the target, and
`summary` and `folder` store the run.
"""

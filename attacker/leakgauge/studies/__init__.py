"""A grid of experiments from one file, run against a service that the study starts.

In the order of work: `reading` checks the `file`, `artifacts` trains targets and references,
`run_store` finds the run of each of the `jobs` under its name in `run_names` or has `serving` make
it, `cell_results` cuts each cell from a run, and `measures` and `figures` make the report.
"""

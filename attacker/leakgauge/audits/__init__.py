"""An audit of an owner's model on her own members and non-members.

The work goes through six stages, each a subpackage that imports only those before it:

    read    the owner's records
    check   that the model is given them as it was trained on them
    plan    the references and the runs, before any result is seen
    run     the methods against the model
    judge   the runs against the truth, for a verdict
    write   the page and the files

`api.py` turns its arguments into the `options.py`. `preparing.py` then takes an audit up to its
plan, and `runner.py` through the rest. `sources/` hides whether the model is a file, an endpoint
or saved predictions, and `folder.py` knows which files are the audit's.
"""

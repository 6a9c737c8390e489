"""An owner's own model, from a file, a function or a server, as a Classifier."""

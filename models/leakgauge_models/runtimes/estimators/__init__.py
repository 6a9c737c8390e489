"""scikit-learn estimators, and their .skops files."""

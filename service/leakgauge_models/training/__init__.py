"""Ways to train a model: a built-in recipe, clones of a model, or a function."""

"""Text models of Hugging Face. transformers is imported only once there is such a model.

`loading` opens a model from its folder or name, and `format` wraps one that is in memory. Both
give a subclass of `runtime.TextRuntime`: a language model, a classifier or a bare encoder.
"""

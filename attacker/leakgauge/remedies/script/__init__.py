"""The script `retrain.py`, which trains the hardened model again in the owner's own pipeline.

- `writing`: fills in the template, `retrain.py.jinja`.
- `plain_calls`: the model's training as calls of its own library, where those are all it takes.
- `pattern`: what the script tells `leakgauge.retraining.Hardened` of the model and the records.
- `source_code`: values as Python source.
"""

from leakgauge.remedies.script.writing import script_files

__all__ = ["script_files"]

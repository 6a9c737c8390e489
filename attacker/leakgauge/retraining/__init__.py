"""What the script `retrain.py` calls. The names in `__all__` are public, so scripts rely on them.

- `hardened`: the model that `harden` wrote, which shows how to read, train and save.
- `members`: records as `x` and `y`, and the way back.
- `training`: the steps of a remedy. They run the trainers that `harden` itself runs.
- `outputs`: where a retrained model may be written.
"""

from leakgauge.retraining.hardened import Hardened
from leakgauge.retraining.members import Members
from leakgauge.retraining.training import Training

__all__ = ["Hardened", "Members", "Training"]

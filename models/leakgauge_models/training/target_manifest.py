"""What a TARGET folder says of itself."""

from pathlib import Path

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.settings import Manifest
from leakgauge_models.runtimes.mlflow_folders import mlflow_folder
from leakgauge_models.runtimes.pytorch.hub import is_hub_model

MANIFEST_FILE = "target.json"
MODEL_FILE = "model.safetensors"
MEMBERS_FILE = "members.npz"
RECIPE_FILE = "recipe.json"
TRUTH_FILE = "membership.csv"
TARGET_FILES = (MANIFEST_FILE, MODEL_FILE, MEMBERS_FILE, RECIPE_FILE, TRUTH_FILE)


class TargetManifest(Manifest):
    made_from: str
    data_fingerprint: str
    model_fingerprint: str
    seed: int
    members: int
    non_members: int
    member_accuracy: float
    non_member_accuracy: float | None

    def __str__(self) -> str:
        accuracy = f"{self.member_accuracy:.1%} accurate on its {self.members:,} members"
        if self.non_member_accuracy is None:
            return accuracy
        return f"{accuracy}, {self.non_member_accuracy:.1%} on {self.non_members:,} non-members"


def is_target(source: str | None) -> bool:
    """Whether MODEL is to be read as a TARGET: any folder but Hugging Face's or MLflow's."""
    if source is None or not Path(source).is_dir():
        return False
    return not (is_hub_model(source) or mlflow_folder(Path(source)))


def model_file(folder: Path) -> Path:
    """Returns the network's file, once the folder has proved to be a whole target."""
    if not (folder / MANIFEST_FILE).is_file():
        raise LeakgaugeError(f"{folder} is not a target. Make one with `leakgauge-service train`.")
    TargetManifest.read(folder / MANIFEST_FILE)
    return folder / MODEL_FILE

"""The demo's target, behind everything that the service can do to a request."""

from e2e.processes import service
from leakgauge_models.training import resolve_recipe
from leakgauge_service.models.target_folder import train_target

KEY = "benchmark-example-key"
CONFIG = f"""
[limits]
rate = "1000000/second"
quota = 1_000_000_000
[monitor]
volume = "5000/hour"
[[keys]]
client = "benchmark"
key = "{KEY}"
scopes = ["score", "label", "operator"]
"""


def trained_target(folder):
    train_target("fashion-mnist", resolve_recipe("mlp"), target := folder / "target")
    return target


def guarded_service(target, folder):
    folder.mkdir()
    (folder / "service.toml").write_text(CONFIG)
    return service(target, folder / "log", "--config", folder / "service.toml")

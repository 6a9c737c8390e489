"""The hashes that tie a signed sheet to the two models."""

import re
from pathlib import Path

from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge_models.common import file_digest

_HASH_OF_FILE = re.compile(r"\(SHA-256 ([0-9a-f]{64})\)$")


def hashes(result: BeforeAndAfter, out: Path) -> dict[str, str]:
    """Gives the new model's hash, if one was written into `out`, and then the old model's."""
    if result.model_file is None:
        return _of_old_model(result)
    return _of_new_model(out / result.model_file) | _of_old_model(result)


def _of_new_model(model: Path) -> dict[str, str]:
    if model.is_file():
        return {"New model's file, SHA-256": file_digest(model)}
    files = (file for file in model.rglob("*") if file.is_file())
    weights = max(files, key=lambda file: file.stat().st_size)
    return {f"New model's file {weights.name}, SHA-256": file_digest(weights)}


def _of_old_model(result: BeforeAndAfter) -> dict[str, str]:
    if found := _HASH_OF_FILE.search(str(result.before.figures.provenance.get("model"))):
        return {"Old model's file, SHA-256": found[1]}
    setup = result.setup
    return {"Old model's fingerprint": (setup.deployed or setup).description.fingerprint}

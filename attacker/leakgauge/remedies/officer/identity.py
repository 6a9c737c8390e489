"""The hashes that tie a signed sheet to the two models."""

from pathlib import Path

from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge_models.common import file_digest


def hashes(result: BeforeAndAfter, out: Path) -> dict[str, str]:
    """Gives the new model's hash, if one was written into `out`, and then the old model's."""
    old = {
        f"Old {label[0].lower()}{label[1:]}": value
        for label, value in _of_old_model(result).items()
        if "Records" not in label
    }
    if result.model_file is None:
        return old
    return _of_new_model(out / result.model_file) | old


def _of_new_model(model: Path) -> dict[str, str]:
    if model.is_file():
        return {"New model's SHA-256": file_digest(model)}
    weights = sorted(model.glob("*.safetensors"))
    if len(weights) == 1:
        return {"New model's SHA-256 (its file of weights)": file_digest(weights[0])}
    files = (file for file in model.rglob("*") if file.is_file())
    largest = max(files, key=lambda file: file.stat().st_size)
    return {"New model's SHA-256 (its largest file)": file_digest(largest)}


def _of_old_model(result: BeforeAndAfter) -> dict[str, str]:
    """Gives the first audit's own hashes. One by an earlier release has not labelled them."""
    before, setup = result.before, result.setup
    if before.figures.brief is not None:
        return before.figures.brief.identity
    if before.model_hash is not None:
        return {"Model's SHA-256": before.model_hash}
    return {"Model's fingerprint": (setup.deployed or setup).description.fingerprint}

"""The hashes that tie a signed sheet to one model and one set of records."""

import re
from pathlib import Path

from leakgauge.audits.judge.result import AuditResult
from leakgauge_models.common import file_digest


def identity_of(result: AuditResult) -> dict[str, str]:
    """Gives the hashes by their labels."""
    return {**_of_model(result), "Records' fingerprint": result.provenance["records fingerprint"]}


def _of_model(result: AuditResult) -> dict[str, str]:
    # In an audit of the recipe, the sheet is signed for the owner's model and not for the stand-in.
    model = result.setup.deployed or result.setup
    choice = result.setup.options.model
    if model.source.is_live:
        return {"Model's hash": "none, as a running service does not show its file"}
    if choice.predictions is not None:
        hashes = {"Model's hash": "none, as only its saved answers were given"}
        if of_file := _sha256_in(result.provenance["predictions"]):
            hashes["Saved answers' SHA-256"] = of_file
        return hashes

    if of_file := _sha256_in(result.provenance["model"]):
        hashes = {"Model's SHA-256": of_file}
    else:
        hashes = {"Model's fingerprint as loaded (no single file)": model.description.fingerprint}
    if choice.options.weights and (weights := Path(choice.options.weights).expanduser()).is_file():
        hashes["Weights' SHA-256"] = file_digest(weights)
    return hashes


def _sha256_in(origin: str) -> str | None:
    """Reads the hash that was taken when the audit began, since the file may have changed."""
    found = re.search(r"\(SHA-256 ([0-9a-f]{64})\)$", origin)
    return found[1] if found else None

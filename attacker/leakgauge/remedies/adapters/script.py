"""What is written beside a new adapter: its cleaned records, and the script that tunes it again."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from leakgauge.audits.options import AuditOptions
from leakgauge.remedies.adapters.plan import AdapterPlan
from leakgauge.remedies.folder import AFTER, CLEANED_FILE, SCRIPT_FILE
from leakgauge.remedies.new_model import training_seed
from leakgauge.remedies.options import Option
from leakgauge.remedies.script.pattern import members_of
from leakgauge.remedies.script.source_code import Beside, Call, Code
from leakgauge.remedies.script.writing import filled_in
from leakgauge_models.inputs.training_records import training_record
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.saving import MODEL_STEM
from leakgauge_models.training import TrainerChoice

# The written adapter says these itself.
_OPTIONS_OF_THE_OLD = {"base", "learning_rate", "trained_on", "task"}


def for_new_adapter(options: AuditOptions, written: Path) -> AuditOptions:
    """Gives the options of the second audit, which is a plain audit of the written adapter."""
    model_options = ModelOptions.checked(_model_options(options))
    model = replace(options.model, model=written, options=model_options)
    return replace(options, out=options.out / AFTER, model=model, training=TrainerChoice())


def files_beside_model(
    plan: AdapterPlan, option: Option, options: AuditOptions
) -> dict[str, bytes]:
    """Gives the two files by their names."""
    keywords = {
        "table_options": options.data.table.model_dump(mode="json", exclude_defaults=True),
        "split": options.data.split,
        "model_options": _model_options(options),
    }
    stated = {name: value for name, value in keywords.items() if value}
    script = filled_in(
        "retrain_adapter.py.jinja",
        members=members_of(options),
        settings=plan.trainer.with_settings(option.settings).settings.model_dump(mode="json"),
        hardened=Call("HardenedAdapter", (Beside(MODEL_STEM), Code("SETTINGS")), stated),
        seed=training_seed(options.seed),
    )
    column = options.data.table.input or "text"
    records = (training_record(cell, column) for cell in plan.cleaned(option).records.texts or ())
    lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    return {SCRIPT_FILE: script.encode(), CLEANED_FILE: lines.encode()}


def _model_options(options: AuditOptions) -> dict[str, Any]:
    stated = options.model.options
    return stated.model_dump(mode="json", exclude_defaults=True, exclude=_OPTIONS_OF_THE_OLD)

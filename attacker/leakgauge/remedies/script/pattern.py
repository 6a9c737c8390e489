"""What `retrain.py` tells `Hardened`, so that it reads, trains and saves as `harden` did."""

import inspect
import io
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from leakgauge.audits.options import AuditOptions
from leakgauge.audits.read.records import Records, content_hashes
from leakgauge.remedies.audit_options import copied_model, for_new_model
from leakgauge.remedies.folder import MODULE_FILE, START_FILE
from leakgauge.remedies.script.source_code import Beside
from leakgauge_models.common.spelling import in_order
from leakgauge_models.data import Dataset, TableSchema, beside
from leakgauge_models.inputs.column_types import TEXT
from leakgauge_models.runtimes.saving import is_weights
from leakgauge_models.runtimes.user_code import import_function, import_root, is_function
from leakgauge_models.training import CloneTrainer, RecipeTrainer, Trainer
from leakgauge_models.training.ebm_trainer import PrivateEbmTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer


class Pattern(NamedTuple):
    keywords: dict[str, Any]  # of `Hardened`
    files: dict[str, bytes]  # that those name, to be written beside the script


def pattern_of(trainer: Trainer, records: Records, options: AuditOptions, model: Path) -> Pattern:
    """Describes the written `model`, which `trainer` made of these records."""
    data = records.candidates
    schema = trainer.schema or TableSchema()
    names_its_columns = schema.columns or isinstance(trainer, RecipeTrainer)
    is_sorted = data.classes == in_order(data.classes) or data.has_measured_labels
    training = _training(trainer, options, model)
    model_options = _model_options(trainer, data, options, model)
    if MODULE_FILE in training.files:
        model_options["allow_pickle"] = True
    keywords = {
        "table_options": _table_options(options, data, schema),
        "split": options.data.split,
        "columns": None if names_its_columns else list(data.columns or ()),
        "classes": None if is_sorted else list(data.classes),
        "drop_repeats": _dropped_repeats(records),
        "model_options": model_options,
        **training.keywords,
    }
    return Pattern({name: value for name, value in keywords.items() if value}, training.files)


def members_of(options: AuditOptions) -> Beside | str | None:
    """Names the members so that the name holds from any folder. None if they were in memory."""
    members = options.data.with_members
    if not isinstance(members, Path | str):
        return None
    if isinstance(members, Path):
        members = members.expanduser().absolute()
    name = beside(Path.cwd(), str(members))
    folder = options.out.resolve()
    if Path(name).is_absolute() and Path(name).is_relative_to(folder):
        return Beside(Path(name).relative_to(folder).as_posix())
    return name


def _table_options(options: AuditOptions, data: Dataset, schema: TableSchema) -> dict[str, Any]:
    stated = options.data.table.model_dump(mode="json", exclude_defaults=True)
    # A column of digits is text if it is so among the non-members, which the script does not read.
    known = {*schema.text, *schema.categories, *schema.types, *stated.get("text", ())}
    for name, cells in data.text_columns.items():
        column_type = data.column_types[name]
        is_plain_text = column_type and column_type.is_plain and column_type.kind == TEXT
        has_digits = any(str(cell).strip().isdigit() for cell in cells)
        if is_plain_text and has_digits and name not in known and not data.kind.is_one_value:
            stated["text"] = [*stated.get("text", ()), name]
    return stated


def _dropped_repeats(records: Records) -> bool:
    """Whether the members' repeated rows were left out. The non-members' alone may have been."""
    if not records.copies:
        return False
    hashes = content_hashes(records.candidates.take(records.member))
    return len(np.unique(hashes)) == len(hashes)


def _model_options(
    trainer: Trainer, data: Dataset, options: AuditOptions, model: Path
) -> dict[str, Any]:
    """Gives the options with which the written model was audited, less those that it shows."""
    audited = for_new_model(options, model, trainer).model.options
    stated = audited.model_dump(mode="json", exclude_defaults=True, exclude={"weights"})
    if not audited.preprocess:
        stated.pop("base", None)  # its weights are in START_FILE
    if data.is_array:
        stated["array"] = True
    if isinstance(trainer, CloneTrainer):
        if audited.classes == trainer.load().classes:
            stated.pop("classes", None)
        if audited.outputs == "probabilities":
            del stated["outputs"]
    return stated


def _training(trainer: Trainer, options: AuditOptions, model: Path) -> Pattern:
    """Says what the training needs that the written model does not hold."""
    if isinstance(trainer, RecipeTrainer | PrivateEbmTrainer):
        return Pattern({}, {})
    if isinstance(trainer, FunctionTrainer):
        function, folders = _located(trainer.source)
        return Pattern({"trainer": function, "import_from": folders}, {})
    if isinstance(trainer, CloneTrainer):
        estimator = getattr(trainer.load(), "estimator", None)
        return Pattern({"import_from": _folders_of_classes(estimator)}, {})
    return _of_module(trainer, copied_model(options), model)


def _of_module(trainer: Any, given: Any, model: Path) -> Pattern:
    files = {START_FILE: trainer.start_file.read_bytes()}
    module: Beside | str | None = None
    folders: list[str] = []
    if not isinstance(given, Path | str):
        # An exported program has lost what it does only in training, such as dropout.
        untrained = trainer.untrained()
        files[MODULE_FILE] = cloudpickle.dumps(untrained)
        module, folders = Beside(MODULE_FILE), _folders_of_classes(untrained)
    elif is_function(str(given)):
        module, folders = _located(str(given))
    else:
        if is_weights(model):
            path = Path(given).expanduser()
            module = str(path.absolute() if path.exists() else given)
        if trainer.options.allow_pickle:
            folders = _folders_of_classes(trainer.load().module)
    return Pattern({"module": module, "start": Beside(START_FILE), "import_from": folders}, files)


def _located(source: str) -> tuple[str, list[str]]:
    """Spells module:function so that it holds from any folder, with the folder to import from."""
    place, _, name = source.rpartition(":")
    if place.endswith(".py"):
        file = Path(place).expanduser().resolve()
        return f"{file}:{name}", [str(file.parent)]
    import_function(source)
    if (root := import_root(place)) is None:
        return source, []
    # A file's path cannot be hidden by another module of its name, in the working folder.
    file = root / f"{place}.py"
    return f"{file}:{name}" if file.is_file() else source, [str(root)]


def _folders_of_classes(model: Any) -> list[str]:
    """Finds the folders of the owner's own modules that a saved model refers to."""
    modules = set()

    class Finder(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if inspect.isclass(part) or inspect.isfunction(part):
                modules.add(part.__module__)
            return super().reducer_override(part)

    Finder(io.BytesIO()).dump(model)
    return sorted({str(root) for name in modules if (root := import_root(name))})

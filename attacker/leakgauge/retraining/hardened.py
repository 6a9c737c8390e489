"""The model that `harden` wrote, as the pattern for those that are trained after it."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from leakgauge.retraining.command import exiting_on_error, read_arguments, report_written
from leakgauge.retraining.members import Members, Reader
from leakgauge.retraining.outputs import Outputs
from leakgauge.retraining.training import Training
from leakgauge_models.data import TableOptions, TableSchema
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, Runtime, open_runtime, runtime_of
from leakgauge_models.runtimes.boosters.xgboost_models import XGBoostRuntime
from leakgauge_models.runtimes.boosters.xgboost_settings import record_settings
from leakgauge_models.runtimes.saving import MODEL_STEM, is_weights, save_like
from leakgauge_models.training import CloneTrainer, Recipe, RecipeTrainer, Trainer
from leakgauge_models.training.ebm_trainer import PrivateEbmTrainer, as_noted
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.target_manifest import is_target, model_file

Where = Path | str


class Hardened:
    """The model that `harden` wrote. It shows how to read records, and how to train and save.

    No model that is trained through it starts from what that one has learned.

    Args:
        model: Its file or folder.
        table_options: `label`, `id`, `person`, `input`, `text`, `missing`, `decimal` and
            `encoding`, for reading a table.
        split: The column that marks a table's training rows, as for `audit`. No other row is
            read. A table without that column is read whole.
        columns: A table's inputs in order, where the model does not name them.
        classes: The labels in the order that the members' file lists, if that is not sorted.
        drop_repeats: Whether `read` leaves out each record that repeats an earlier one.
        model_options: What the model does not say of itself, as for `audit`.
        trainer: The module:function that trained it.
        module: The module:function or file that gives its torch module, if `model` does not.
        start: The file with the weights that its torch module starts from.
        import_from: Folders with your own modules, which the model or the trainer needs.
    """

    def __init__(
        self,
        model: Where,
        *,
        table_options: Mapping[str, Any] | None = None,
        split: str | None = None,
        columns: Sequence[str] | None = None,
        classes: Sequence[str] = (),
        drop_repeats: bool = False,
        model_options: Mapping[str, Any] | None = None,
        trainer: str | None = None,
        module: Where | None = None,
        start: Where | None = None,
        import_from: Sequence[Where] = (),
    ) -> None:
        self._path = Path(model).expanduser().absolute()
        self._table = TableOptions.checked(table_options or {})
        self._split = split
        self._columns = columns
        self._classes = tuple(classes)
        self._drop_repeats = drop_repeats
        self._options = ModelOptions.checked(model_options or {})
        self._function = trainer
        self._module = module
        self._start = start
        self._outputs = Outputs(self._path)
        sys.path += [str(folder) for folder in import_from if str(folder) not in sys.path]

    def read(self, members: Any) -> Members:
        """Reads records as `harden` read the members.

        Args:
            members: A table, an .npz file, an image folder or a DataFrame.
        """
        return self._reader.read(members, self._drop_repeats, self._split)

    def training(self, settings: Mapping[str, Any]) -> Training:
        """Gives the model's own training with these settings, and with no other step.

        Args:
            settings: By the names that the model's library has for them.
        """
        return Training(self._trainer(settings), settings, self._reader, self._path)

    def save(self, model: Any, members: Members, path: Where) -> None:
        """Saves a model in the format of this one. It replaces only what it saved earlier.

        Args:
            model: What `train` returned.
            members: What it was trained on, from `read`.
            path: The file or folder to write.
        """
        records = members._records
        with self._outputs.new_model(Path(path).expanduser()) as scratch:
            if self._is_built_in:
                model.save(records, scratch / MODEL_STEM)
                return
            runtime = runtime_of(model, self._options)
            if isinstance(runtime, XGBoostRuntime):  # whose file would lose its settings
                record_settings(runtime.booster, runtime.settings())
                if isinstance(written := open_runtime(*self._source), XGBoostRuntime):
                    written.give_best_round(runtime.booster)
            # As in training, a barely trained head's logits must not be taken for other outputs.
            runtime.has_linear_head |= self._options.outputs == "logits"
            adapter = ModelAdapter(runtime, self._options, records)
            save_like(model, adapter, str(self._path), self._weights, scratch)

    def run(self, train: Callable[..., Any], members: Where | None = None) -> None:
        """Is the script's command: reads the members, calls `train`, and saves its model.

        Args:
            train: A function of `x`, `y` and `seed`, and of `persons` if it has that parameter.
            members: Those to read, unless the command line names others.
        """
        arguments = read_arguments(members, self._outputs.usual)
        with exiting_on_error():
            self._outputs.require_ready(arguments.out, arguments.members)
            records = self.read(arguments.members)
            keywords = {} if arguments.seed is None else {"seed": arguments.seed}
            if "persons" in inspect.signature(train).parameters:
                keywords["persons"] = records.persons
            self.save(train(records.x, records.y, **keywords), records, arguments.out)
        report_written(arguments.out, len(records.y))

    @property
    def _is_built_in(self) -> bool:
        return is_target(str(self._path))

    @property
    def _weights(self) -> str | None:
        """The model's file, where that is only the weights of a torch module."""
        return str(self._path) if is_weights(self._path) else None

    @property
    def _source(self) -> tuple[str, ModelOptions]:
        """The MODEL argument and the options that open it."""
        return str(self._module or self._path), self._options.changed(weights=self._weights)

    @cached_property
    def _reader(self) -> Reader:
        self._outputs.require_hardened()
        crop = None
        if self._is_built_in:
            from leakgauge_models.networks.network import Network

            spec = Network.load(model_file(self._path)).spec
            schema, classes = TableSchema.described(spec), spec.classes
        else:
            runtime: Runtime = open_runtime(*self._source)
            schema, classes = runtime.schema, self._options.classes or runtime.classes or ()
            if self._options.cropped:
                crop = runtime.preprocessing.crop  # type: ignore[attr-defined]
        schema = schema.changed(columns=self._columns, classes=classes)
        return Reader(self._table, schema, self._options, self._classes, crop)

    def _trainer(self, settings: Mapping[str, Any]) -> Trainer:
        self._outputs.require_hardened()
        if self._is_built_in:
            return RecipeTrainer(Recipe.checked(settings))
        if self._function:
            return FunctionTrainer.of(self._function, self._options).with_settings(settings)
        if self._start:
            from leakgauge_models.training.own_modules import ModuleTrainer

            return ModuleTrainer.stated(*self._source, Path(self._start), settings)
        clones = CloneTrainer.of(*self._source)
        if isinstance(noted := as_noted(clones), PrivateEbmTrainer):
            return PrivateEbmTrainer.in_place_of(clones, noted.public, settings)
        # The script states each step anew, so those that the model notes are taken off.
        return clones.distilled(None).calibrated(None).with_settings(settings)

"""The LoRA adapter that `harden` wrote, as the pattern for those that are tuned after it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge.audits.read.loading import load_members
from leakgauge.audits.read.records import Records
from leakgauge.audits.sources.hosted import HostedModel
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.references.tuning_note import TuningSettings
from leakgauge.retraining.command import exiting_on_error, read_arguments, report_written
from leakgauge.retraining.outputs import Outputs
from leakgauge_models.data import TableOptions
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.saving import MODEL_STEM
from leakgauge_models.tasks import LanguageModelling

Where = Path | str


class HardenedAdapter:
    """The adapter that `harden` wrote. It shows the base, the tokenizer and LoRA's settings.

    No adapter that is tuned through it starts from what that one has learned.

    Args:
        model: Its folder.
        settings: `epochs`, `learning_rate`, `trained_on`, `duplicates` and `patterns`.
        table_options: `input`, `id` and `encoding`, for reading the members.
        split: The column that marks a table's training rows, as for `audit`. No other row is
            read. A table without that column is read whole.
        model_options: What the adapter does not say of itself, as for `audit`.
    """

    def __init__(
        self,
        model: Where,
        settings: Mapping[str, Any],
        *,
        table_options: Mapping[str, Any] | None = None,
        split: str | None = None,
        model_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._path = Path(model).expanduser().absolute()
        self._settings = settings
        self._table = TableOptions.checked(table_options or {})
        self._split = split
        self._options = ModelOptions.checked(model_options or {})
        self._outputs = Outputs(self._path)

    def retrain(self, members: Any, out: Where, seed: int = 0) -> int:
        """Cleans the members, tunes a new adapter and saves it. Gives how many records were kept.

        Args:
            members: A file of conversations or of texts, or a DataFrame.
            out: The folder to write. It replaces only what was written in this way.
            seed: Decides the adapter's first weights, and the order of the records.
        """
        from leakgauge.references.cleaning_tuner import CleaningTuner

        out = Path(out).expanduser()
        self._outputs.require_ready(out, members)
        settings = TuningSettings.checked(self._settings, "SETTINGS")
        options = self._options.changed(task=LanguageModelling.name)
        source = HostedModel(self._path, options, None, self._table)
        data = load_members(members, self._table, source.schema, split=self._split)
        records = Records(data, np.ones(len(data), bool), data.ids, by=None)
        spec = source.prepare(records).spec
        base = PretrainedModel.of(source.base, source.base_options(options), spec, data, False)
        assert base is not None, "an adapter names its base"
        model, _ = source.fitted(records)
        trainer = CleaningTuner.with_form_of(model, base, settings)
        adapted = trainer.adapter(data, seed)
        with self._outputs.new_model(out) as scratch:
            trainer.save(adapted, model.runtime.tokenizer.inner, scratch / MODEL_STEM)
        return len(settings.cleaning.applied_to(data).records)

    def run(self, members: Where | None = None, seed: int = 0) -> None:
        """Is the script's command.

        Args:
            members: Those to read, unless the command line names others.
            seed: That to use, unless the command line gives another.
        """
        arguments = read_arguments(members, self._outputs.usual)
        if arguments.seed is not None:
            seed = arguments.seed
        with exiting_on_error():
            count = self.retrain(arguments.members, arguments.out, seed)
        report_written(arguments.out, count)

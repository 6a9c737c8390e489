"""Carries out a plan to harden a model: audit, search, train, audit again, and write."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from leakgauge.audits.judge.gate import Inconclusive
from leakgauge.audits.judge.outcomes import Outcomes
from leakgauge.audits.preparing import prepared
from leakgauge.audits.runner import AuditRunner
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.evaluation.accuracy import accuracies
from leakgauge.references import Workers
from leakgauge.references.folder import CANDIDATES_FILE, design_for
from leakgauge.remedies.estimates import UNCHANGED, Estimator
from leakgauge.remedies.folder import AFTER, BEFORE, TRIALS, HardenFolder
from leakgauge.remedies.new_model import arguments_for, write_model
from leakgauge.remedies.options import Option
from leakgauge.remedies.page import write_page
from leakgauge.remedies.plan import HardenPlan
from leakgauge.remedies.result import HardenResult
from leakgauge.remedies.search import Search, model_counts
from leakgauge.remedies.trials import Trials, stored_files
from leakgauge.reports.page import Report
from leakgauge_models.common import digest, exclusive_lock, say
from leakgauge_models.common.ownership import remove_files

# These say how the old model was reached or trained, and not the new one.
_OF_THE_OLD = ("predictions", "like", "trainer", "arch", "preset", "recipe", "epochs")
# Each lets the non-members steer the choice a little.
_MAX_MISSES = 2


@dataclass
class HardenRunner:
    plan: HardenPlan
    folder: HardenFolder
    limit: float
    arguments: Mapping[str, Any]  # of `harden`

    def __post_init__(self) -> None:
        self._audit = self.plan.audit.plan
        self._settings = self._audit.settings

    def run(self) -> Report:
        """Writes the report, going on from where the same work was interrupted."""
        out = self.folder.path
        with exclusive_lock(out / ".lock", f"Another command is writing {out}. Wait for it."):
            self.folder.begin()
            before, removed = self._first_audit(), False
            search, after = self._searched(self._new_search(before)), None
            if search.chosen is None:
                removed = self.folder.remove_model()
            else:
                search = self._train_and_audit(search)
                after = StoredAudit.read(out / AFTER, AFTER)
            result = HardenResult(
                self.plan, search, before, after, self.folder.model.name if after else None, removed
            )
            report = write_page(result, out)
            if self._audit.is_live:  # it may have other weights next time
                self.folder.note_audit(None)
        # A weak or doubted audit can still show a failure. It only cannot show a success.
        if result.failures and not result.shortfalls:
            remedy = result.obstacle.remedy if result.obstacle else f"See {report.page}."
            raise Inconclusive(f"The result was {result.failures[0]}. {remedy}", report)
        return report

    def _first_audit(self) -> StoredAudit:
        audit, progress = self.plan.audit, self._settings.progress
        if self.folder.has_audit(audit.identity):
            say("The model's audit is already done.", progress)
        else:
            say("Auditing the model as it is.", progress)
            audit.run()
            self.folder.note_audit(audit.identity)
        return StoredAudit.read(self.folder.path / BEFORE, BEFORE)

    def _new_search(self, before: StoredAudit) -> Search:
        settings, candidates = self._settings, self._audit.records.candidates
        path, design = self.folder.path / TRIALS, design_for(self._audit.share)
        candidates.save(path / CANDIDATES_FILE)
        trials = Trials(path, candidates, self.plan.trainer, design, settings.seed)
        ours = trials.files_of([UNCHANGED, *chain(*self.plan.ladders)], self._most_models)
        remove_files({*stored_files(path)} - ours, path)
        assert before.outcomes is not None
        estimator = Estimator(trials, before.outcomes, settings.fpr)
        return Search(estimator, self.plan.ladders, self.limit, settings.progress)

    @property
    def _most_models(self) -> int:
        return model_counts(design_for(self._audit.share).round_size)[1]

    def _searched(self, search: Search) -> Search:
        settings, most = self._settings, self._most_models * (len(self.plan.ladders) + 1)
        uses_gpu = self.plan.trainer.uses_gpu
        workers = Workers(settings.workers, settings.cluster, settings.progress, uses_gpu)
        say("Trying remedies.", settings.progress)
        with workers.started(self.folder.path / TRIALS, most, self.plan.trainer.files) as run:
            search.run(run)
        return search

    def _train_and_audit(self, search: Search) -> Search:
        """Gives the search that chose the model.

        A model that misses the limit makes way for a milder one, if there is any.
        """
        while True:
            assert search.chosen is not None
            with self._trained(search.chosen) as audit:
                drops = _drops(search.estimator.audited, audit)
                if (
                    max(drops.values(), default=0) > self.limit + 1e-9
                    and len(search.misses) < _MAX_MISSES
                ):
                    say("That model lost more accuracy than the limit.", self._settings.progress)
                    milder = self._searched(search.after_miss(drops))
                    milder = milder if milder.chosen else self._searched(search.cautious(drops))
                    if milder.chosen:
                        search = milder
                        continue
                say("Auditing the new model.", self._settings.progress)
                with suppress(Inconclusive):  # its report says so, and harden's own will
                    audit.run()
                return search

    def _trained(self, chosen: Option) -> AbstractContextManager[AuditRunner]:
        """Writes the option's model unless that is done, and prepares the audit of its file."""
        given, records, settings = self.arguments, self._audit.records, self._settings
        trainer = self.plan.trainer.with_settings(chosen.settings)
        like = given["model"] if given["like"] is None else given["like"]
        recipe = trainer.recipe_for(records.candidates).model_dump()
        identity = digest(records.candidates.fingerprint, records.member, recipe, settings.seed)
        if trainer.adds_noise:
            # A stored model that lacks these has a weaker guarantee, so it is trained again.
            identity = digest(identity, "secret noise and public scales")
        if not self.folder.has_model(identity):
            say(f"Training the new model, with {chosen.name}.", settings.progress)
            with self.folder.new_model(identity) as scratch:
                write_model(trainer, records, like, settings.seed, scratch)
        new = dict.fromkeys([*_OF_THE_OLD, "epsilon", "delta"]) | {"out": self.folder.path / AFTER}
        return prepared(
            {**given, **new, **arguments_for(self.folder.model, trainer, like)}, trainer
        )


def _drops(old: Outcomes, audit: AuditRunner) -> dict[str, float]:
    """What the audit's model has lost on the non-members. Empty if the old one's is not known."""
    records, spec = audit.plan.records, audit.plan.description.spec
    labels, rows = spec.task.labels(records.candidates, "the model's"), ~records.member
    new = accuracies(
        audit.model_errors()[rows], labels[rows], records.units.of_record[rows], bool(spec.classes)
    )
    before = old.accuracies(np.arange(len(old.member)))[0]
    return {name: each.value - new[name].value for name, each in before.items()}

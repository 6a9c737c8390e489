"""Carries out a plan to harden a model: audit, search, train, audit again, and write."""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import chain

from leakgauge.audits.judge.outcomes import AuditOutcomes
from leakgauge.audits.options import AuditOptions
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.preparing import prepared
from leakgauge.audits.runner import AuditRunner
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.references import Workers
from leakgauge.references.folder import CANDIDATES_FILE, design_for
from leakgauge.remedies.audit_options import copied_model, for_new_model
from leakgauge.remedies.canary_trials import try_canaries
from leakgauge.remedies.estimates import Assessor
from leakgauge.remedies.first_audit import first_audit
from leakgauge.remedies.folder import AFTER, CANARIES, TRIALS, HardenFolder
from leakgauge.remedies.harden_report import HardenReport
from leakgauge.remedies.limits import is_past
from leakgauge.remedies.measurable import with_outputs
from leakgauge.remedies.new_model import write_model
from leakgauge.remedies.options import UNCHANGED, Option
from leakgauge.remedies.page import write_page
from leakgauge.remedies.plan import HardenGoal, HardenPlan
from leakgauge.remedies.rare_values import share_identified
from leakgauge.remedies.result import HardenResult
from leakgauge.remedies.script import script_files
from leakgauge.remedies.search import RemedySearch, model_counts
from leakgauge.remedies.trials import Trials, stored_files
from leakgauge.reports.report import Inconclusive
from leakgauge_models.common import LeakgaugeError, digest, say, stage
from leakgauge_models.common.ownership import remove_files
from leakgauge_models.tasks.traits import worsening

# Each lets the non-members steer the choice a little.
_MAX_MISSES = 2


@dataclass(frozen=True)
class HardenRunner:
    plan: HardenPlan
    folder: HardenFolder
    goal: HardenGoal
    options: AuditOptions  # as `harden` was given them

    def run(self) -> HardenReport:
        """Writes the report, going on from where the same work was interrupted."""
        out = self.folder.path
        with self.folder.locked():
            self.folder.begin()
            earlier_private_model = self._private_model()
            before = with_outputs(first_audit(self.folder, self.plan.audit), self.plan.audit)
            search = self._searched(self._new_search(before))
            after = model_name = None
            removed_old_model = False
            if search.chosen is None:
                removed_old_model = self.folder.remove_model()
            else:
                search = self._train_and_audit(search, before)
                after = StoredAudit.read(out / AFTER, AFTER)
                model_name = self.folder.model.name
                self._write_script(search)
            canaries = try_canaries(out / CANARIES, self.plan, search.chosen)
            replaced_private_model = earlier_private_model not in ({}, self.folder.model_hashes)
            result = HardenResult(
                self.plan,
                self.goal,
                search,
                canaries,
                replaced_private_model,
                before=before,
                after=after,
                model_file=model_name,
                removed_model=removed_old_model,
            )
            with stage("Writing the report", self.options.progress, announced=False):
                report = write_page(result, out)
            # An endpoint may have other weights next time.
            if (self._setup.deployed or self._setup).source.is_live:
                self.folder.note_audit(None)
        result.require_conclusive(report)
        return report

    def _private_model(self) -> dict[str, str]:
        """The hashes of the folder's model, if its audit says that it claims a guarantee."""
        with suppress(LeakgaugeError):  # there may be no such audit
            if StoredAudit.read(self.folder.path / AFTER, AFTER).guarantee:
                return self.folder.model_hashes
        return {}

    def _write_script(self, search: RemedySearch) -> None:
        assert search.chosen is not None
        trainer, records = search.chosen.applied_to(self.plan.trainer), self._setup.records
        self.folder.write_script(script_files(trainer, records, self.options, self.folder.model))

    @property
    def _setup(self) -> AuditSetup:
        return self.plan.audit.setup

    @property
    def _most_models(self) -> int:
        """The number of trial models on which the best options are judged."""
        _, many = model_counts(design_for(self._setup.references.share).round_size)
        return many

    def _say(self, message: str) -> None:
        say(message, self.options.progress)

    def _new_search(self, before: StoredAudit) -> RemedySearch:
        setup, options, path = self._setup, self.options, self.folder.path / TRIALS
        candidates, design = setup.records.candidates, design_for(setup.references.share)
        candidates.save(path / CANDIDATES_FILE)
        trials = Trials(path, candidates, self.plan.trainer, design, options.seed)
        needed = trials.files_of([UNCHANGED, *chain(*self.plan.ladders)], self._most_models)
        remove_files(set(stored_files(path)) - needed, path)
        assert before.outcomes is not None
        task = setup.description.spec.task
        assessor = Assessor(
            trials, before.outcomes, options.fpr, task, self.goal.limits, share_identified(before)
        )
        return RemedySearch(assessor, self.plan.ladders, options.progress)

    def _searched(self, search: RemedySearch) -> RemedySearch:
        options, trainer = self.options, self.plan.trainer
        workers = Workers(options.workers, options.cluster, options.progress, trainer.uses_gpu)
        most_tasks = self._most_models * (len(self.plan.ladders) + 1)
        self._say("Trying remedies.")
        with workers.started(self.folder.path / TRIALS, most_tasks, trainer.files) as run_tasks:
            search.run(run_tasks)
        return search

    def _train_and_audit(self, search: RemedySearch, before: StoredAudit) -> RemedySearch:
        """Trains the chosen model and audits it. Gives the search that chose it.

        A model that misses a limit makes way for another, if any should keep them all.
        """
        assert before.outcomes is not None
        while True:
            assert search.chosen is not None
            with self._trained(search.chosen) as audit:
                with stage("Measuring its quality", self.options.progress, announced=False):
                    drops = _drops(before.outcomes, audit)
                milder = self._milder_search(search, drops)
                if milder is None:
                    self._say("Auditing the new model.")
                    with suppress(Inconclusive):  # its report says so, and harden's own will
                        audit.run()
                    return search
            search = milder

    def _milder_search(self, search: RemedySearch, drops: dict[str, float]) -> RemedySearch | None:
        """Searches again after a model that lost too much. Gives None if the model should stay."""
        past = [name for name, limit in search.limits.items() if is_past(drops.get(name, 0), limit)]
        if not past or len(search.misses) >= _MAX_MISSES:
            return None
        self._say(f"That model is past the limit on {' and '.join(past)}.")
        milder = self._searched(search.after_miss(drops))
        return milder if milder.chosen else None

    def _trained(self, chosen: Option) -> AbstractContextManager[AuditRunner]:
        """Writes the option's model unless that is done, and prepares the audit of its file."""
        options, records = self.options, self._setup.records
        trainer = chosen.applied_to(self.plan.trainer)
        recipe = trainer.recipe_for(records.candidates).model_dump()
        trained_on = records.deployed_member
        identity = digest(records.candidates.fingerprint, trained_on, recipe, options.seed)
        if trainer.adds_noise:
            # A stored model that lacks these has a weaker guarantee, so it is trained again.
            identity = digest(identity, "secret noise and public scales")
        if not self.folder.has_model(identity):
            training = stage(f"Training the new model, with {chosen.name}", options.progress)
            with training, self.folder.new_model(identity) as scratch:
                write_model(trainer, records, copied_model(options), options.seed, scratch)
        return prepared(
            for_new_model(options, self.folder.model, trainer), made_by=trainer, is_hardening=True
        )


def _drops(old: AuditOutcomes, audit: AuditRunner) -> dict[str, float]:
    """Gives what the audit's model has lost on the non-members. Empty if the old is not known."""
    before, _ = old.qualities(audit.setup.description.spec.task)
    # Under a budget, an endpoint was asked only about the hardest records.
    new = audit.model_qualities(left_out=~old.answered[old.unit])
    return {
        name: worsening(name, mean.value, new[name].value)
        for name, mean in before.items()
        if name in new
    }

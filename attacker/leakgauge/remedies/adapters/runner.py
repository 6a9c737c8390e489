"""Carries out a plan to harden an adapter: audit, tune, choose an epoch, audit again, and write."""

from contextlib import suppress
from dataclasses import dataclass

from leakgauge.audits.options import AuditOptions
from leakgauge.audits.preparing import prepared
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.remedies.adapters.page import write_page
from leakgauge.remedies.adapters.plan import AdapterPlan
from leakgauge.remedies.adapters.result import AdapterResult, Choice
from leakgauge.remedies.adapters.script import files_beside_model, for_new_adapter
from leakgauge.remedies.adapters.search import EpochSearch
from leakgauge.remedies.adapters.trials import AdapterTrials
from leakgauge.remedies.first_audit import first_audit
from leakgauge.remedies.folder import AFTER, TRIALS, HardenFolder
from leakgauge.remedies.harden_report import HardenReport
from leakgauge.remedies.options import Option
from leakgauge.remedies.trials import stored_files
from leakgauge.reports.report import Inconclusive
from leakgauge_models.common import say, stage
from leakgauge_models.common.ownership import remove_files
from leakgauge_models.runtimes.saving import MODEL_STEM


@dataclass(frozen=True)
class AdapterRunner:
    plan: AdapterPlan
    folder: HardenFolder
    options: AuditOptions  # as `harden` was given them

    def run(self) -> HardenReport:
        """Writes the report, going on from where the same work was interrupted."""
        folder, progress = self.folder, self.options.progress
        with folder.locked():
            folder.begin()
            before = first_audit(folder, self.plan.audit)
            trials = AdapterTrials(folder.path / TRIALS, self.plan)
            remove_files(set(stored_files(trials.folder)) - trials.files, trials.folder)
            say("Trying remedies.", progress)
            search = EpochSearch.run(trials)
            with stage("Measuring the held-out loss", progress, announced=False):
                choice = self._choice(search, trials)
            after = None
            if choice is not None:
                after = self._write_and_audit(choice.checkpoint.option, trials)
            result = AdapterResult(
                self.plan,
                search,
                choice,
                before=before,
                after=after,
                model_file=MODEL_STEM if choice else None,
                removed_model=choice is None and folder.remove_model(),
            )
            with stage("Writing the report", progress, announced=False):
                report = write_page(result, folder.path)
        result.require_conclusive(report)
        return report

    def _choice(self, search: EpochSearch, trials: AdapterTrials) -> Choice | None:
        """Takes the search's choice. If that misses in the end, the lowest loss gets one try."""
        chosen, nearest = search.chosen, search.nearest
        if chosen is None or nearest is None:
            return None
        first = Choice(chosen, trials.final_losses(chosen.option))
        if not first.faults(self.plan) or nearest is chosen:
            return first
        second = Choice(nearest, trials.final_losses(nearest.option), missed=first)
        return first if second.faults(self.plan) else second

    def _write_and_audit(self, option: Option, trials: AdapterTrials) -> StoredAudit:
        folder, plan = self.folder, self.plan
        trainer = plan.trainer.with_settings(option.settings)
        if not folder.has_model(trials.identity(option)):
            with folder.new_model(trials.identity(option)) as scratch:
                adapted = trials.restored(option)
                trainer.save(adapted, plan.own_model.tokenizer.inner, scratch / MODEL_STEM)
        options = for_new_adapter(self.options, folder.model)
        say("Auditing the new model.", options.progress)
        # An inconclusive audit's report says so, and harden's own will.
        with prepared(options, is_hardening=True) as audit, suppress(Inconclusive):
            audit.run()
        folder.write_script(files_beside_model(plan, option, self.options))
        return StoredAudit.read(folder.path / AFTER, AFTER)

"""From an audit's finished runs to its result: the checks that need them, and the verdict."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from leakgauge.audits import folder
from leakgauge.audits.check.accuracy import Accuracy
from leakgauge.audits.check.agreement import Agreement
from leakgauge.audits.check.answers import Answers, policy_of
from leakgauge.audits.check.confounding import Confounding, Control
from leakgauge.audits.check.deployed_fit import DeployedFit
from leakgauge.audits.check.direct_calls import DirectAnswers
from leakgauge.audits.check.likeness import Likeness
from leakgauge.audits.check.precision import rounding_remarks
from leakgauge.audits.check.predictions import Predictions
from leakgauge.audits.check.rehearsal import Rehearsal
from leakgauge.audits.check.remarks import column_order_remark, reading_remarks
from leakgauge.audits.check.replies import ReplyChecks
from leakgauge.audits.check.texts import TextChecks
from leakgauge.audits.check.tuning import tuning_remarks
from leakgauge.audits.judge import calibrated
from leakgauge.audits.judge.access_levels import read_only_replies
from leakgauge.audits.judge.audited_references import AuditedReferences
from leakgauge.audits.judge.guarantee import delta_of
from leakgauge.audits.judge.monitor_test import MonitorTest
from leakgauge.audits.judge.recitation import recitation_of
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import CALIBRATED, Verdict, judge
from leakgauge.audits.plan.careful import block_settings, split_non_members
from leakgauge.audits.plan.runs import AuditPlan
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.read.records import count_shared
from leakgauge.audits.run.canaries import guess_canaries
from leakgauge.evaluation.one_run import Guesses
from leakgauge.references import ReferenceFolder, References, mean_where
from leakgauge.results.findings import Finding, examine
from leakgauge.runs.folder import Run
from leakgauge.targets import BudgetedTarget
from leakgauge.targets.base import Description, Exposure
from leakgauge.targets.generations import gives_reply_scores
from leakgauge_models.common import Array, say
from leakgauge_models.runtimes import Remark
from leakgauge_models.tasks.generation import GENERATE

_LIBRARIES = ("leakgauge", "numpy", "scikit-learn", "torch", "pandas", "grpcio")
_BASE_KNOWS = (
    "The base model finds the members easier than the non-members, by more than their words "
    "explain. If it has seen the members, it hides what your model learned of them. Give as --base "
    "the model from before any tuning on them."
)


class Checked(NamedTuple):
    """What the checks before and between the runs found."""

    accuracy: Accuracy
    sampled: Answers  # that the accuracy was measured on
    direct: DirectAnswers | None
    remarks: Sequence[Remark]
    of_deployed: Answers | None  # the owner's own model's, in an audit of its recipe


class Evaluator:
    def __init__(
        self, setup: AuditSetup, plan: AuditPlan, checked: Checked, origins: Mapping[str, str]
    ) -> None:
        self._setup = setup
        self._plan = plan
        self._checked = checked
        self._origins = origins
        self._source = setup.source
        self._records = setup.records
        self._options = setup.options

    def evaluate(
        self,
        runs: Mapping[str, Run],
        references: ReferenceFolder | None,
        service: Description,
        ordinary: Exposure | None,
    ) -> AuditResult:
        """Judges the runs. `ordinary` is what the monitor made of an honest client."""
        source, records, options = self._source, self._records, self._options
        answers, predictions = self._answers(runs, service)
        texts = self._text_checks(runs, service)
        confounding, control = self._drift(references, service)
        remarks = self._remarks(service, texts, answers, confounding)
        deployed_fit = self._deployed_fit(references)
        if deployed_fit is not None:
            remarks += deployed_fit.remarks

        likeness = self._likeness(references, answers)
        are_alike = self._setup.references.matched or bool(likeness and likeness.is_close)
        alike = references if are_alike else None

        truth = options.out / folder.TRUTH_FILE
        examined, _ = examine(list(runs.values()), truth, options.prices)
        findings = [finding for finding in examined if finding.name in self._plan.runs]
        careful = [finding for finding in examined if finding.name in self._plan.careful]
        verdict, plan = self._verdict(findings, control, references, service)
        remarks += self._reply_remarks(runs, service, verdict)
        return AuditResult(
            model=source.name,
            setup=self._setup,
            plan=plan,
            verdict=verdict,
            monitor_test=self._monitor_test(findings, careful, ordinary),
            accuracy=self._checked.accuracy,
            likeness=likeness,
            agreement=self._agreement(references, answers, are_alike),
            audited_references=self._audited_references(alike, service, verdict),
            takes_columns_by_position=self._takes_columns_by_position,
            confounding=confounding,
            shared=count_shared(records),
            remarks=remarks,
            direct=self._checked.direct,
            service=service,
            settings=source.settings(),
            is_network=source.is_network,
            predictions=predictions,
            texts=texts,
            deployed_fit=deployed_fit,
            recitation=recitation_of(self._setup, plan, runs),
            guesses=self._guesses(),
            provenance=self._provenance(references),
        )

    def _verdict(
        self,
        findings: Sequence[Finding],
        control: Array | None,
        references: ReferenceFolder | None,
        service: Description,
    ) -> tuple[Verdict, AuditPlan]:
        """Judges the runs with the calibrated scorer, or notes in the plan why that is left out."""
        records, plan, aim = self._records, self._plan, self._options.fpr
        verdict = judge(findings, records, aim, control)
        source = calibrated.run_to_calibrate(self._setup, verdict)
        if source is None or references is None:
            return verdict, plan
        if reason := calibrated.why_left_out(source, verdict):
            return verdict, replace(plan, left_out={**plan.left_out, CALIBRATED: reason})
        finding = calibrated.calibrated_finding(source, records, references, service)
        # It comes last, so that it is the finding only where it identifies more.
        return judge([*findings, finding], records, aim, control), plan

    def _remarks(
        self,
        service: Description,
        texts: TextChecks | None,
        answers: Answers,
        confounding: Confounding,
    ) -> list[Remark]:
        """Collects the remarks of all the checks. Any that is a doubt stops a clean verdict."""
        source, records, checked = self._source, self._records, self._checked
        remarks = reading_remarks(records, source.schema, checked.accuracy, service.spec.task)
        if texts is not None:
            remarks += texts.remarks(records)
        remarks += source.remarks
        if checked.direct is not None:
            remarks += checked.direct.remarks
        remarks += checked.remarks
        if self._takes_columns_by_position:
            remarks.append(column_order_remark(records.candidates.columns or ()))
        if source.is_live:  # a model that the audit serves has had this check already
            remarks += rounding_remarks(self._setup.base, service, answers.rows, answers.replies)
        if self._setup.base is not None:
            if confounding.beyond_words:
                remarks.append(Remark(_BASE_KNOWS, is_doubt=True))
            remarks += tuning_remarks(self._setup.base, records, service.spec, answers)
        return remarks

    def _reply_remarks(
        self, runs: Mapping[str, Run], service: Description, verdict: Verdict
    ) -> list[Remark]:
        """Checks the generated replies, which all the runs that generate have in common."""
        planned = self._plan.runs
        names = (name for name, run in planned.items() if run.endpoint == GENERATE and name in runs)
        if (name := next(names, None)) is None:
            return []
        are_decisive = read_only_replies(verdict.runs)
        checks = ReplyChecks(
            self._records,
            runs[name],
            self._options.patterns,
            gives_reply_scores(service),
            are_decisive,
        )
        remarks = list(checks.remarks())
        # An endpoint that gives its members away is plainly the model that was tuned on them.
        if are_decisive and self._source.is_live and not verdict.leaks:
            remarks += checks.identity_remarks(self._setup.base)
        return remarks

    @property
    def _takes_columns_by_position(self) -> bool:
        return bool(self._source.unnamed_inputs and self._records.candidates.columns)

    def _text_checks(self, runs: Mapping[str, Run], service: Description) -> TextChecks | None:
        candidates = self._records.candidates
        if not candidates.kind.is_compared_by_words:
            return None
        token_counts = self._source.token_counts(candidates.texts or ())
        plain_runs = (runs[name] for name in self._plan.runs if name in runs)
        return TextChecks.of(self._records, service, token_counts, plain_runs)

    def _drift(
        self, references: ReferenceFolder | None, service: Description
    ) -> tuple[Confounding, Array | None]:
        """Checks whether the two files differ, and if so scores what that alone reveals."""
        setup = self._setup
        difficulty = None
        if references is not None:
            models = References.load(references)
            difficulty = mean_where(models.losses, ~models.trained)
        elif setup.base is not None:
            difficulty = setup.base.losses
        control = Control(self._records, self._options.seed, difficulty)
        confounding = control.check()
        if not confounding.confounded:
            return confounding, None
        say("The two sets differ. Measuring what that alone reveals.", self._options.progress)
        task = service.spec.task
        if task.scores_classes:
            task = self._records.candidates.spec.task  # whose classes the references have
        return confounding, control.scores(setup.references.trainer, task)

    def _monitor_test(
        self, findings: Sequence[Finding], careful: Sequence[Finding], ordinary: Exposure | None
    ) -> MonitorTest:
        """The monitor is judged by the careful attackers, or without those by the usual runs."""
        return MonitorTest(
            findings=careful or findings,
            is_careful=bool(careful),
            enforce=block_settings(self._setup) if careful else {},
            calibrating=len(split_non_members(self._setup).calibrating),
            ordinary=ordinary,
        )

    def _ask(self, rows: Array) -> Answers:
        with self._source.connect("checks") as target:
            return Answers.asked(self._records, BudgetedTarget(target), rows)

    def _answers(
        self, runs: Mapping[str, Run], service: Description
    ) -> tuple[Answers, Predictions]:
        """Gives answers on a fair sample of the records, and the predictions for non-members.

        An endpoint is not asked again for either, and a large model only for the predictions.
        """
        source, records, spec = self._source, self._records, self._setup.description.spec
        if not (source.is_live or source.is_heavy):
            sample = on_non_members = self._ask(np.arange(len(records.member)))
        else:
            paid = Answers.paid_for(records, service, runs.values())
            # A run that was cut short has only the top of the ranking, which is no fair sample.
            is_whole = len(paid.rows) == len(records.member)
            sample = paid if is_whole else self._checked.sampled
            if source.is_live or spec.task.is_slow:
                on_non_members = paid
            else:
                on_non_members = self._ask(np.flatnonzero(~records.member))
        return sample, source.predictions(records, spec.task, on_non_members)

    def _likeness(self, references: ReferenceFolder | None, answers: Answers) -> Likeness | None:
        """Measures how well references fit the model, where nothing said how to train them."""
        if references is None or not self._setup.references.is_guessed:
            return None
        if answers.policy.noise or answers.policy.label_only:
            return None  # such replies would look alike from models that are not
        signals = answers.signals(self._records, self._setup.description.spec)
        models = References.load(references, answers.policy)
        return Likeness.of(models, answers.rows, signals, self._records.member[answers.rows])

    def _agreement(
        self, references: ReferenceFolder | None, answers: Answers, are_alike: bool
    ) -> Agreement | None:
        """Compares the model with its references, if those should be like it.

        No family fits a model that was refitted or is badly misread. So where a chosen family is
        unlike the model, the comparison still counts if no recipe could explain the difference.
        """
        if references is None or not (are_alike or self._setup.references.chooses_family):
            return None
        models = References.load(references, answers.policy)
        rehearsal = Rehearsal(models, self._records.units, answers.rows)
        signals = answers.signals(self._records, self._setup.description.spec)
        agreement = Agreement.of(rehearsal, signals)
        if are_alike or (agreement is not None and agreement.defies_any_recipe):
            return agreement
        return None

    def _deployed_fit(self, references: ReferenceFolder | None) -> DeployedFit | None:
        """Compares the owner's own model with its recipe, in an audit that attacked a stand-in."""
        deployed, answers = self._setup.deployed, self._checked.of_deployed
        if deployed is None or answers is None or references is None:
            return None
        models = References.load(references, answers.policy)
        rehearsal = Rehearsal(models, self._records.units, answers.rows)
        return DeployedFit.of(rehearsal, answers.signals(self._records, deployed.description.spec))

    def _audited_references(
        self, references: ReferenceFolder | None, service: Description, verdict: Verdict
    ) -> AuditedReferences | None:
        """Audits the references under the tested policy, unless its quota decided the result."""
        if references is None:
            return None
        has_quota = service.quota_remaining is not None or service.token_quota_remaining is not None
        if has_quota and verdict.is_partial:
            return None
        models = References.load(references, policy_of(service))
        return AuditedReferences(replace(self._setup.context, references=models), verdict)

    def _guesses(self) -> Guesses | None:
        setup, trainer = self._setup, self._setup.references.trainer
        if trainer is None or not setup.canaries:
            return None
        say(f"Training with {setup.canaries:,} canaries.", self._options.progress)
        task, delta = setup.description.spec.task, delta_of(setup.claim)
        return guess_canaries(
            trainer, self._records, task, setup.canaries, delta, self._options.seed
        )

    def _provenance(self, references: ReferenceFolder | None) -> dict[str, Any]:
        """Lists what someone would need to make the same audit again."""
        provenance: dict[str, Any] = {
            **self._origins,
            "model fingerprint": self._setup.description.fingerprint,
            "records fingerprint": self._records.candidates.fingerprint,
            "references fingerprint": references.manifest.made_from if references else None,
        }
        if self._setup.base is not None:
            provenance["base"] = Path(self._setup.base.source).name
        versions = [f"{name} {version(name)}" for name in _LIBRARIES]
        versions.append(f"Python {platform.python_version()}")
        provenance["seed"] = self._options.seed
        provenance["finished"] = datetime.now(UTC).isoformat(timespec="seconds")
        provenance["versions"] = ", ".join(versions)
        return provenance

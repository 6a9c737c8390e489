"""From an audit's finished runs to its result: the checks that need them, and the verdict."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from leakgauge.audits import folder
from leakgauge.audits.check.accuracy import Accuracy, non_member_errors
from leakgauge.audits.check.agreement import Agreement
from leakgauge.audits.check.answers import Answers, policy_of
from leakgauge.audits.check.confounding import Control
from leakgauge.audits.check.direct_calls import DirectAnswers
from leakgauge.audits.check.rehearsal import Rehearsal
from leakgauge.audits.check.texts import TextChecks, on_rounding
from leakgauge.audits.check.warnings import on_positions, remarks_on
from leakgauge.audits.judge.audited_references import AuditedReferences
from leakgauge.audits.judge.guarantee import delta_of
from leakgauge.audits.judge.monitor_test import MonitorTest
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import Verdict, judge
from leakgauge.audits.plan.audit_plan import AuditPlan
from leakgauge.audits.read.records import count_shared
from leakgauge.audits.run.canaries import guess_canaries
from leakgauge.audits.sources import ModelSource
from leakgauge.evaluation.one_run import Guesses
from leakgauge.references import ReferenceFolder, References, mean_where
from leakgauge.results.findings import examine
from leakgauge.runs.folder import Run
from leakgauge.targets import BudgetedTarget
from leakgauge.targets.base import Description, Exposure
from leakgauge_models.common import Array, say
from leakgauge_models.runtimes.base import Remark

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


class Evaluator:
    def __init__(
        self, source: ModelSource, plan: AuditPlan, checked: Checked, origins: Mapping[str, str]
    ) -> None:
        self._source, self._plan, self._checked, self._origins = source, plan, checked, origins
        self._records, self._settings = plan.records, plan.settings

    def evaluate(
        self,
        runs: Mapping[str, Run],
        references: ReferenceFolder | None,
        service: Description,
        ordinary: Exposure | None,
    ) -> AuditResult:
        plan, records = self._plan, self._records
        accuracy, direct = self._checked.accuracy, self._checked.direct
        remarks = remarks_on(records, self._source.schema, accuracy, service.spec.task)
        of_texts = None
        if (texts := records.candidates.texts) is not None:
            plain = (runs[name] for name in plan.runs if name in runs)
            of_texts = TextChecks.of(records, service, self._source.token_counts(texts), plain)
            remarks += of_texts.remarks(records)
        remarks += [
            *self._source.remarks,
            *(direct.remarks if direct else ()),
            *self._checked.remarks,
        ]
        models = References.load(references) if references else None
        by_position = bool(self._source.unnamed_inputs and records.candidates.columns)
        if by_position:
            remarks.append(on_positions(records.candidates.columns or ()))
        answers, errors = self._answers(runs, service)
        if (of_decisions := self._source.decision_errors(self._records)) is not None:
            errors = of_decisions
        if plan.is_live:  # a model that the audit serves has had this check already
            remarks += on_rounding(plan.base, service, answers.rows, answers.replies)
        difficulty = mean_where(models.losses, ~models.trained) if models else None
        if difficulty is None and plan.base is not None:
            difficulty = plan.base.losses
        blind = Control(records, self._settings.seed, difficulty)
        confounding, control = blind.check(), None
        if plan.base is not None and confounding.beyond_words:
            remarks.append(Remark(_BASE_KNOWS, is_doubt=True))
        if confounding.confounded:
            say("The two files differ. Measuring what that alone reveals.", self._settings.progress)
            control = blind.scores(
                plan.trainer,
                (records.candidates.spec if service.spec.classes else service.spec).task,
            )
        truth = self._settings.out / folder.TRUTH_FILE
        examined, _ = examine([*runs.values()], truth, self._settings.prices)
        findings = [each for each in examined if each.name in plan.runs]
        careful = [each for each in examined if each.name in plan.careful]
        enforce, calibrating = plan.enforce if careful else {}, len(plan.non_members.calibrating)
        libraries = [f"{name} {version(name)}" for name in _LIBRARIES]
        verdict = judge(findings, records, self._settings.fpr, control)
        return AuditResult(
            model=self._source.name,
            plan=plan,
            verdict=verdict,
            monitor_test=MonitorTest(
                careful or findings, bool(careful), enforce, calibrating, ordinary
            ),
            accuracy=accuracy,
            agreement=self._agreement(references, answers),
            audited_references=self._audited_references(references, service, verdict),
            takes_columns_by_position=by_position,
            confounding=confounding,
            shared=count_shared(records),
            remarks=remarks,
            direct=direct,
            service=service,
            settings=self._source.settings(),
            is_network=self._source.is_network,
            errors=errors,
            texts=of_texts,
            guesses=self._guesses(),
            provenance={
                **self._origins,
                "model fingerprint": plan.description.fingerprint,
                "records fingerprint": records.candidates.fingerprint,
                "references fingerprint": references and references.manifest.made_from,
                **({"base": Path(plan.base.source).name} if plan.base else {}),
                "seed": self._settings.seed,
                "finished": datetime.now(UTC).isoformat(timespec="seconds"),
                "versions": ", ".join([*libraries, f"Python {platform.python_version()}"]),
            },
        )

    def _ask(self, rows: Array) -> Answers:
        with self._source.connect("checks") as target:
            return Answers.asked(self._records, BudgetedTarget(target), rows)

    def _answers(self, runs: Mapping[str, Run], service: Description) -> tuple[Answers, Array]:
        """Gives answers on a fair sample of the records, and the errors on the non-members.

        An endpoint is not asked again for either, and a large model only for the errors.
        """
        plan, records, spec = self._plan, self._records, self._plan.description.spec
        if not (plan.is_live or plan.is_heavy):
            answers = self._ask(np.arange(len(records.member)))
            return answers, non_member_errors(records, spec, answers)
        paid = Answers.paid_for(records, service, runs.values())
        if plan.is_live or spec.is_language_model:
            errors = non_member_errors(records, spec, paid)
        else:
            errors = non_member_errors(records, spec, self._ask(np.flatnonzero(~records.member)))
        # A run that was cut short has only the top of the ranking, which is no fair sample.
        is_whole = len(paid.rows) == len(records.member)
        return (paid if is_whole else self._checked.sampled), errors

    def _agreement(self, references: ReferenceFolder | None, answers: Answers) -> Agreement | None:
        """Compares the model with its references, if those should be like it."""
        if references is None or not self._plan.matched:
            return None
        models = References.load(references, answers.policy)
        rehearsal = Rehearsal(models, self._records.units, answers.rows)
        return Agreement.of(rehearsal, answers.signals(self._records, self._plan.description.spec))

    def _audited_references(
        self, references: ReferenceFolder | None, service: Description, verdict: Verdict
    ) -> AuditedReferences | None:
        """The references under the policy that was tested, unless its quota decided the result."""
        has_quota = (service.quota_remaining, service.token_quota_remaining) != (None, None)
        if references is None or not self._plan.matched or (has_quota and verdict.is_partial):
            return None
        models = References.load(references, policy_of(service))
        return AuditedReferences(replace(self._plan.context, references=models), verdict)

    def _guesses(self) -> Guesses | None:
        plan, settings = self._plan, self._settings
        if plan.trainer is None or not plan.canaries:
            return None
        say(f"Training with {plan.canaries:,} canaries.", settings.progress)
        given = plan.trainer, self._records, bool(plan.description.spec.classes), plan.canaries
        return guess_canaries(*given, delta_of(plan.claim), settings.seed)

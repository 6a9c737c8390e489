"""Gets the replies by which the references' family is chosen, and has the search choose it."""

from dataclasses import replace

import numpy as np

from leakgauge.audits.check.answers import Answers
from leakgauge.audits.plan.budget import queries_to_choose
from leakgauge.audits.plan.runs import AuditPlan
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.references.family_search import Replies, choose_family, votes_in
from leakgauge.references.folder import design_for
from leakgauge.targets import BudgetedTarget
from leakgauge_models.common import rng_for, say, stage
from leakgauge_models.training.family_models import Problem

_MAX_FREE_REPLIES = 4000


def with_chosen_family(
    setup: AuditSetup, plan: AuditPlan, checks: BudgetedTarget, sampled: Answers | None
) -> AuditSetup:
    """Settles the trainer of an audit that chooses one. `sampled` is what the checks have asked."""
    if not setup.references.chooses_family:
        return setup
    options, records, spec = setup.options, setup.records, setup.description.spec
    with stage("Choosing the references", options.progress):
        answers = _paid(setup, plan, checks, sampled) if setup.is_live else _free(setup)
        # Rounded probabilities look like votes, whatever gave them.
        shows_votes = spec.task.scores_classes and answers.policy.decimals is None
        votes = votes_in(answers.replies) if shows_votes and len(answers.rows) else None
        replies = Replies(answers.rows, answers.signals(records, spec), answers.policy, votes)
        problem = Problem(records.candidates, spec.task.name)
        choice = choose_family(problem, replies, design_for(setup.references.share), options.seed)
    say(f"Chose references {choice.trainer}.", options.progress)
    references = replace(setup.references, trainer=choice.trainer, choice=choice)
    return replace(setup, references=references)


def _paid(
    setup: AuditSetup, plan: AuditPlan, checks: BudgetedTarget, sampled: Answers | None
) -> Answers:
    """Asks an endpoint through the checks' journal, unless they have had a sample already."""
    if sampled is not None:
        return sampled
    # The records are shuffled, so the first ones are a random sample.
    rows = np.arange(queries_to_choose(setup, plan))
    if not len(rows):
        width = setup.description.spec.task.width
        return Answers(rows, np.empty((0, width), np.float32), setup.description.disclosure)
    return Answers.asked(setup.records, checks, rows)


def _free(setup: AuditSetup) -> Answers:
    """Asks a model that is at hand, and keeps only what its service would disclose."""
    task, policy = setup.description.spec.task, setup.disclosure
    rows = np.arange(min(len(setup.records.member), _MAX_FREE_REPLIES))
    with setup.source.connect("checks") as target:
        answers = Answers.asked(setup.records, BudgetedTarget(target), rows)
    if policy.is_full:
        return answers
    outputs = task.outputs(answers.replies, "probabilities")
    random = rng_for(setup.options.seed, "audit", "family", "noise")
    return Answers(rows, task.disclose(outputs, policy, random), policy)

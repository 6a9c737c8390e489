"""Tells the owner what an audit will do, and what it should take in queries, money and time."""

import math
from dataclasses import replace
from typing import NamedTuple

from leakgauge.audits.plan.budget import (
    deployed_sample,
    generating_queries,
    generating_tokens,
    new_queries,
    total_queries,
)
from leakgauge.audits.plan.heads import TUNE_ALL, heads_are_on_trial
from leakgauge.audits.plan.runs import NEARBY, AuditPlan
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.common.quantities import roughly
from leakgauge.references.family_search import most_pilots
from leakgauge.references.pretrained import expected_tokens
from leakgauge.references.workers import Workers
from leakgauge.results.prices import amount
from leakgauge_models.training import Trainer

_PASSES_A_PROBE = 20  # what crafting a probe costs, in predictions for each reference
_PASSES_A_REPLY = 3  # what generating a reply takes, in the time to score a text
_TRIAL_RECORDS = 1000
_START_UP_SECONDS = 20


class ReferenceTimes(NamedTuple):
    training: float  # seconds to train one reference and run it on every record
    prediction: float  # seconds for it to predict one record


def forecast(setup: AuditSetup, plan: AuditPlan, seconds_a_query: float) -> str:
    """Gives one line on the plan, and one on its cost."""
    steps = f"{setup.references}, then {', '.join(plan.runs)}"
    if len(plan.careful) == 1:
        steps += ", and 1 that tests the monitor"
    elif plan.careful:
        steps += f", and {len(plan.careful)} that test the monitor"
    if setup.canaries:
        steps += f"; then {setup.canaries:,} canaries"
    time = roughly(expected_seconds(setup, plan, seconds_a_query))
    if setup.is_live:
        time += ", besides the endpoint's own time"
    lines = [f"Plan: {steps}.", f"Expect {_cost_in_words(setup, plan)} and roughly {time}."]
    if setup.source.probe_note:
        lines.append(setup.source.probe_note)
    if sample := deployed_sample(setup):
        lines.append(
            "With no non-members, this audits the recipe: it attacks a stand-in that is trained "
            f"on three quarters of the members. Your model gets only {sample.queries:,} queries."
        )
    if heads_are_on_trial(setup):
        lines.append(_if_heads_find_little(setup, plan, seconds_a_query))
    return "\n".join(lines)


def _if_heads_find_little(setup: AuditSetup, plan: AuditPlan, seconds_a_query: float) -> str:
    """Says what may follow. Only a dry run times that, since the trial is itself slow."""
    further = ""
    if setup.options.dry_run and setup.references.in_full is not None:
        in_full = replace(setup, references=setup.references.in_full)
        further = f", for roughly {roughly(expected_seconds(in_full, plan, seconds_a_query))} more"
    return (
        f"Unless heads find high leakage, fully tuned references follow{further}. To start with "
        f"those, give {TUNE_ALL}."
    )


def expected_seconds(setup: AuditSetup, plan: AuditPlan, seconds_a_query: float) -> float:
    """Estimates the audit's time. A live endpoint's own speed is not known yet, and is left out."""
    predictions = queries = total_queries(setup, plan).most
    if setup.base is not None:
        # The base reads each record once, and takes about as long as the model.
        predictions += len(setup.records.member)
    predictions += (_PASSES_A_REPLY - 1) * min(queries, generating_queries(plan))
    waiting = _seconds_at_rate_limit(setup, plan, queries)
    return predictions * seconds_a_query + _offline_seconds(setup, plan) + waiting


def parallel_workers(setup: AuditSetup) -> int:
    """Gives how many references this machine trains at a time."""
    trainer = setup.references.trainer
    uses_gpu = trainer is not None and trainer.uses_gpu
    return Workers(setup.options.workers, uses_gpu=uses_gpu).at_once


def reference_times(setup: AuditSetup, trainer: Trainer) -> ReferenceTimes:
    """Times a trial on a sample of the records, which also shows a trainer's fault early."""
    candidates = setup.records.candidates
    training_size = int(len(candidates) * (setup.references.share or 0.5))
    sample_size = min(training_size, max(_TRIAL_RECORDS, training_size // 10))
    sample = candidates.take(slice(sample_size))
    fitting, prediction = trainer.trial_seconds(candidates, sample)
    training = fitting * training_size / len(sample) + prediction * len(candidates)
    return ReferenceTimes(training, prediction)


def _cost_in_words(setup: AuditSetup, plan: AuditPlan) -> str:
    fewest, most = total_queries(setup, plan)
    queries = f"{most:,} queries" if fewest == most else f"{fewest:,} to {most:,} queries"
    tokens = _tokens(setup, plan, most)
    money = setup.options.prices.money(most, tokens)
    details = []
    if tokens is not None and setup.base is None:
        details.append(f"about {tokens:,} tokens at four bytes each")
    elif tokens is not None:
        details.append(f"about {tokens:,} tokens")
    if money is not None:
        how_sure = "up to" if tokens is None else "about"
        details.append(f"costing {how_sure} {amount(money)}")
    if details:
        return f"{queries} ({', '.join(details)})"
    return queries


def _tokens(setup: AuditSetup, plan: AuditPlan, queries: int) -> int | None:
    """Estimates the tokens in so many of the audit's queries, within a budget that counts them."""
    planned = sum(new_queries(plan, name).most for name in plan.all_runs)
    generating = min(generating_queries(plan), queries * generating_queries(plan) // planned)
    if "score" not in setup.description.endpoints:
        generating = queries  # those of the checks too
    spec, candidates = setup.description.spec, setup.records.candidates
    scoring_tokens = expected_tokens(spec, setup.base, candidates, queries - generating)
    if scoring_tokens is None:
        return None
    tokens = scoring_tokens + generating_tokens(setup, generating)
    return min(tokens, setup.options.budget.tokens or tokens)


def _seconds_at_rate_limit(setup: AuditSetup, plan: AuditPlan, queries: int) -> int:
    waits = [0]
    if rate := setup.description.rate:
        waits.append(rate.min_seconds(queries))
    if token_rate := setup.description.token_rate:
        waits.append(token_rate.min_seconds(_tokens(setup, plan, queries) or 0))
    return max(waits)


def _offline_seconds(setup: AuditSetup, plan: AuditPlan) -> float:
    """Estimates the time to train the references, and to rehearse the searches on them."""
    trainer, count = setup.references.trainer, setup.references.count
    if trainer is None:
        return _START_UP_SECONDS
    times = reference_times(setup, trainer)
    rounds = math.ceil(count / parallel_workers(setup))
    if setup.references.chooses_family:
        rounds += most_pilots(len(setup.records.member))
    if setup.canaries:
        rounds += 2  # one model with them, and one without
    predictions = 0  # by each reference
    for name, run in plan.runs.items():
        fewest, most = new_queries(plan, name)
        predictions += most - fewest
        if run.method == "label-probe":
            predictions += _PASSES_A_PROBE * run.top
        elif run.method == NEARBY:
            predictions += most
    training = trainer.shared_seconds(setup.records.candidates) + rounds * times.training
    return _START_UP_SECONDS + training + count * predictions * times.prediction

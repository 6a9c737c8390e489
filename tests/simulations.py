"""Audits whose truth is known: tables that no model saw, and scores of a known strength."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm

from leakgauge.audits.judge.groups import group_tables
from leakgauge.audits.judge.outcomes import AuditOutcomes
from leakgauge.audits.judge.verdict import Evidence, JudgedRun, Verdict
from leakgauge.audits.read.persons import Units
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.stored import Figures, StoredAudit
from leakgauge.evaluation import changes
from leakgauge.evaluation.conformal import Identified, NamedShare
from leakgauge.evaluation.intervals import TAIL, auc_with_interval

AIM, RUNS = 0.01, 4
# Members, non-members, the rarer class's share, and rows for each.
DESIGNS = {
    "80/20 split": (1600, 400, 0.5, 1),
    "5% class": (1000, 1000, 0.05, 1),
    "grouped rows": (250, 250, 0.5, 8),
}


def visits(random, patients, each, rare=0.5):
    """Rows of patients, which are alike within a patient in both inputs and label."""
    x = random.normal(size=(patients, 6)).repeat(each, axis=0)
    x += 0.3 * random.normal(size=x.shape)
    risk = x[:, 0] + random.normal(size=patients).repeat(each)
    label = random.random(len(x)) < expit(risk + 1.3 * np.log(rare / (1 - rare)))
    table = pd.DataFrame(x.round(3), columns=[f"x{n}" for n in range(6)])
    return table.assign(label=label * 1, patient=np.arange(patients).repeat(each))


def simulated_verdict(random, design, shift):
    """Judges runs whose mean score is N(shift, 1) for a member, and N(0, 1) for a non-member."""
    members, others, rare, each = design
    persons = np.arange(members + others).repeat(each)
    units = Units.of(persons if each > 1 else None, persons < members)
    common, runs = random.normal(size=members + others), []
    for number in range(RUNS):
        own = 0.8 * common[persons] + 0.6 * np.sqrt(each) * random.normal(size=len(persons))
        scores = own + shift * (persons < members)
        evidence = Evidence.of(str(number), units.mean(scores), units.member, None, AIM, RUNS)
        run = SimpleNamespace(ids=persons, cost=SimpleNamespace(queries=len(persons)))
        finding = SimpleNamespace(name=str(number), run=run)
        runs.append(JudgedRun(finding, scores, np.zeros(len(common)), evidence))
    labels = np.where(random.random(len(common)) < rare, "rare", "usual")[persons]
    return Verdict(runs, units, None), labels.astype(object)


def false_detections(design, audits):
    """How many audits with no leakage detect some: overall, by AUC, or in a class."""
    count = 0
    for seed in range(audits):
        verdict, labels = simulated_verdict(np.random.default_rng(seed), design, 0)
        groups = group_tables(labels, None, verdict)["class"]
        count += verdict.leaks or any(group.leaks for group in groups)
    return count


def coverage(design, audits, true_rate):
    """In how many audits the interval of the run that is shown holds the true rate."""
    shift, count = norm.isf(AIM) - norm.isf(true_rate), 0
    for seed in range(audits):
        verdict, _ = simulated_verdict(np.random.default_rng(seed), design, shift)
        tpr = verdict.shown.evidence.attack.tpr
        count += tpr.low <= true_rate <= tpr.high
    return count


def rate_of_changes(trials, size, rise, alike, paired):
    """How often a comparison finds a change in the share identified at a 1% FPR.

    Both models' scores are Gaussian, with the correlation `alike`. Members score 1.2 higher, and
    `rise` more in the second.
    """
    random, member, found = np.random.default_rng(0), np.arange(2 * size) < size, 0
    for _ in range(trials):
        first, other = random.normal(size=(2, 2 * size))
        second = alike * first + (1 - alike**2) ** 0.5 * other + rise * member
        old, new = (Identified(each + 1.2 * member, member, AIM) for each in (first, second))
        names = np.arange(2 * size)
        later = names if paired else names + len(names)
        change = changes.of_shares(NamedShare(old, names), NamedShare(new, later), TAIL / 3)
        found += not change.low <= 0 <= change.high
    return found / trials


def audit_of_scores(scores, member, labels, classes, folder=None, **more):
    """What an audit with one run would store, in `folder` too if one is given."""

    def share(rows):
        own = Identified(scores[rows], member[rows], AIM)
        return {"run": "lira", "aim": own.aim, "tpr": own.tpr.model_dump()}

    groups = [{"name": n, "own_threshold": share(labels == i)} for i, n in enumerate(classes)]
    document = {
        "leakage_detected": True,
        "confounded": False,
        "members": int(member.sum()),
        "non_members": int((~member).sum()),
        "finding": share(labels >= 0),
        "upper_bound": None,
        "aim": AIM,
        "auc": auc_with_interval(scores, member).model_dump(),
        "groups": {"class": groups},
        "checks": {"accuracy": {"non_members": 1}},
        "references": {"matched": True, "count": 16},
        "runs": [{"name": "lira"}],
        "provenance": {},
    } | more
    units, errors = np.arange(len(member)), np.where(member, np.nan, 0)
    names = np.stack([units, units]).astype(np.uint64)
    by_unit = member, names, scores, scores, labels[None], scores[None]
    outcomes = AuditOutcomes(tuple(classes), units, labels, errors, *by_unit, units[:1])
    if folder is not None:
        outcomes.write(folder, {})
        (folder / "report.json").write_text(json.dumps(document))
    return StoredAudit("audit", folder or Path(), document, Figures.checked(document), outcomes)


def steps_with_a_rare_class(trials, size, alike, shifts, levels=None):
    """Comparisons of `size` members and as many non-members, 64 of each in a rare class.

    Members score 1.2 higher, and those of the rare class higher by each model's `shifts`. Scores
    are rounded to `levels` a standard deviation, if that is given, so that many tie.
    """
    random, member = np.random.default_rng(0), np.arange(2 * size) < size
    labels = 1 * (np.arange(2 * size) % size < 64)
    for _ in range(trials):
        first, other = random.normal(size=(2, 2 * size))
        audits = []
        for noise, shift in zip(
            (first, alike * first + (1 - alike**2) ** 0.5 * other), shifts, strict=True
        ):
            scores = noise + member * np.where(labels, shift, 1.2)
            scores = np.round(levels * scores) if levels else scores
            audits.append(audit_of_scores(scores, member, labels, ["usual", "rare"]))
        yield Comparison(*audits)


def rate_of_any_change(*design, **more):
    """How often any figure of leakage is said to have changed."""
    steps = steps_with_a_rare_class(*design, **more)
    return np.mean([any(c.direction in ("rose", "fell") for c in each.leakage) for each in steps])

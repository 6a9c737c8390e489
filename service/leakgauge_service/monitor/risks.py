"""The weights of `monitor.risk`: the chance that an attack identifies each training record.

They come from the references alone. An audit's risk.csv is corrected by who really is a member, so
a block that used it would tell a client something of every member at once.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.risk import rehearse_risk
from leakgauge_models.tasks import Disclosure, Model, ModelSpec
from leakgauge_service.monitor.id_columns import blanked, ignored_ids
from leakgauge_service.monitor.reference_check import is_remote, require_like_model
from leakgauge_service.monitor.references import StoredReferences, read_references
from leakgauge_service.monitor.training_records import hashed

# An attacker wrongly flags 1% of the non-members that it tries. If it tries only the riskiest fifth
# of the candidates, that is 0.2% of them all.
_USUAL_FPR = 0.01
_RANKED_FPR = 0.002
_MIN_FALSE_FLAGS = 3  # a threshold that fewer non-members set can be far too high by luck
_MAX_UNKNOWN_SHARE = 0.05  # of the training records, that the references or --members may lack
_UNKNOWN_RISK = 1.0
_DECIMALS = 3
_MOST_SHORTFALL = 2  # an audit may identify this many times what the risks foretell
_MIN_NON_MEMBER_SHARE = 0.02  # of the candidates. With fewer, they are the training set itself


@dataclass(frozen=True)
class Risks:
    """The risk of each distinct candidate, were it a member."""

    hashes: Array  # in order
    values: Array
    mean: float  # over the candidates, so that it owes nothing to who is a member
    description: str = ""  # of their source, for the operator
    privacy_fault: str | None = None  # why they may depend on who is a member
    # For an upstream, which can change: refuses a model that the references are unlike.
    require_like: Callable[[Model], None] | None = None

    def of(self, hashes: Array) -> Array:
        """Gives the risks of these records. One that is no candidate is taken to be exposed."""
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.values[places], _UNKNOWN_RISK)

    @property
    def mean_at_most(self) -> float:
        """The mean risk of a training set with as many unknown records as are allowed."""
        return (1 - _MAX_UNKNOWN_SHARE) * self.mean + _MAX_UNKNOWN_SHARE * _UNKNOWN_RISK


def load_risks(folder: Path | None, model: Model, training_set: Dataset | None) -> Risks | None:
    """Works out the risks from the folder of `monitor.risk`, or refuses a folder that is wrong."""
    if folder is None:
        return None
    if training_set is None:
        raise LeakgaugeError("monitor.risk needs the training set. Give --members.")
    training_set = training_set.shaped_for(model.spec, "The model")
    try:
        return _risks_from(folder, model, training_set)
    except LeakgaugeError as error:
        raise LeakgaugeError(f"Cannot use monitor.risk, which is {folder}. {error}") from None


def _risks_from(folder: Path, model: Model, training_set: Dataset) -> Risks:
    references = read_references(folder)
    # Records are told by their content, since ids and the order of rows differ between files.
    candidates = references.candidates.shaped_for(model.spec, "The model")
    ids = ignored_ids(model, training_set)
    hashes = _hashes(candidates, model.spec, training_set, ids)
    trained_on = _hashes(training_set, model.spec, training_set, ids)
    is_known = np.isin(trained_on, hashes)
    # A record's risk is for its label. With another, it may be far higher.
    with suppress(LeakgaugeError):  # the monitor needs no labels, so --members may have none
        labelled = _with_labels(trained_on, training_set, model.spec)
        is_known = np.isin(labelled, _with_labels(hashes, candidates, model.spec))
    unknown = np.unique(trained_on[~is_known])
    count = len(np.unique(trained_on))
    if len(unknown) > _MAX_UNKNOWN_SHARE * count:
        raise LeakgaugeError(
            f"Its references lack {len(unknown):,} of the {count:,} distinct training records, or "
            "have other labels for them. So they are for other data, or for a sample. Audit this "
            "model with its whole training set, and give that audit's folder."
        )
    member = np.isin(hashes, trained_on)
    left_out = _require_whole_training_set(references, member)
    require_like = partial(require_like_model, references, member)
    require_like(model)
    by_candidate = _risks_of_candidates(references).round(_DECIMALS)
    _require_as_high_as_audit(references, by_candidate)

    distinct, places = np.unique(hashes, return_inverse=True)
    values = np.zeros(len(distinct))
    np.maximum.at(values, places, by_candidate)
    description = f"from {len(references.signals)} references in {folder}"
    if len(unknown):
        description += f", which lack {len(unknown):,} training records; each of those counts as 1"
    if left_out:
        description += f"; --members lacks {left_out:,} of the audit's, which are not watched"
    return Risks(
        hashes=distinct,
        values=np.where(np.isin(distinct, unknown), _UNKNOWN_RISK, values),
        mean=float(values.mean()),
        description=description,
        privacy_fault=_privacy_fault(references, member),
        require_like=require_like if is_remote(model) else None,
    )


def _require_whole_training_set(references: StoredReferences, member: Array) -> int:
    """Refuses --members if it lacks many of an audit's members, and gives how many it lacks.

    `member` marks the candidates [N] that it has. They are only counted, because membership.csv is
    private and may be gone, and because the references suit any split of their candidates.
    """
    audit, persons = references.audit, references.candidates.persons
    if audit is None:
        return 0
    found = int(member.sum())
    if audit.recipe_audit is not None:
        expected = len(member)
    elif persons is None:
        # A non-member that copies a member is found too, and must not stand in for another.
        expected = audit.members + audit.checks.records_in_both
    else:
        # The audit counted persons. Its members are taken to be those who are found most fully.
        _, person, sizes = np.unique(persons, return_inverse=True, return_counts=True)
        found_of_each = np.bincount(person, member)
        fullest = np.argsort(-found_of_each / sizes, kind="stable")[: audit.members]
        found, expected = int(found_of_each[fullest].sum()), int(sizes[fullest].sum())
    lacking = max(0, expected - found)
    if lacking > _MAX_UNKNOWN_SHARE * expected:
        raise LeakgaugeError(
            f"--members lacks about {lacking:,} of the {expected:,} training records in that "
            "audit, so queries for those would go unnoticed. Give the whole training set. If the "
            "model now trains on fewer records, audit it again."
        )
    return lacking


def _with_labels(hashes: Array, data: Dataset, spec: ModelSpec) -> Array:
    """Mixes each record's label into its hash [N]."""
    labels = spec.task.labels(data, "the model's").astype(np.float32)
    return np.asarray(hashes ^ hashed(labels[:, None]))


def _hashes(data: Dataset, spec: ModelSpec, training_set: Dataset, ids: list[int]) -> Array:
    """Hashes each record [N] as the monitor would, were it spelt as in the training set."""
    kind = spec.kind
    batches = data.batches()
    if data is not training_set:
        batches = (kind.respelt(batch, training_set.column_types) for batch in batches)
    fingerprints = (blanked(kind.fingerprints(batch), ids) for batch in batches)
    return np.concatenate([hashed(kind.coarsened(batch)) for batch in fingerprints])


def _risks_of_candidates(references: StoredReferences) -> Array:
    """Gives each candidate's risk [N]. A person's records add up to at least her own risk."""
    risks = _rehearsed(references, None)
    if references.candidates.persons is None:
        return risks
    # Many records that each say little can together identify their person.
    _, person, counts = np.unique(
        references.candidates.persons, return_inverse=True, return_counts=True
    )
    return np.asarray(np.maximum(risks, (_rehearsed(references, person) / counts)[person]))


def _rehearsed(references: StoredReferences, unit: Array | None) -> Array:
    """Gives risks [units] whose sum suits both a client who ranks and one who does not.

    A ranked client needs a strict threshold, so each risk starts from that. Any other record that
    a client tries lets it loosen the threshold, which exposes more of the risky ones. So what the
    usual threshold adds is shared among all the records, and is not put on those that it flags.
    """
    limit = references.task.signal_limit(references.signals, Disclosure())
    signals = references.signals.clip(-limit, limit)

    def at(fpr: float) -> Array:
        risk = rehearse_risk(signals, references.trained, references.rounds, fpr, unit)
        assert risk is not None, "there are two rounds or more"
        return risk.if_member

    strict = at(_RANKED_FPR)
    non_members = len(strict) * (~references.trained).mean()
    usual = at(max(_USUAL_FPR, _MIN_FALSE_FLAGS / non_members))
    shared = max(0.0, (usual.mean() - strict.mean()) / (1 - strict.mean()))
    return np.asarray(strict + shared * (1 - strict))


def _require_as_high_as_audit(references: StoredReferences, risks: Array) -> None:
    """Refuses risks [N] that the audit's own attack on the model has shown to be far too low."""
    finding = references.audit.finding if references.audit else None
    persons = references.candidates.persons
    if finding is None or finding.tpr.value is None or finding.tpr.low is None:
        return
    foretold = float(risks.sum()) / len(risks if persons is None else np.unique(persons))
    # At k times the false-positive rate, an attack identifies at most k times the members.
    allowed = foretold * max(1.0, finding.aim / _USUAL_FPR)
    if finding.tpr.low > allowed and finding.tpr.value > _MOST_SHORTFALL * allowed:
        raise LeakgaugeError(
            f"The audit identified {finding.tpr.value:.0%} of the members, and its references "
            f"foretell only {foretold:.0%}, so their risks would be too low. Audit again with more "
            "--pairs, or give your own training with --trainer."
        )


def _privacy_fault(references: StoredReferences, member: Array) -> str | None:
    if (~member).mean() < _MIN_NON_MEMBER_SHARE:
        return "were trained on the training set itself"
    if references.were_chosen_by_replies:
        return "were chosen by the model's replies"
    return None

"""Checks that stored references describe the model that is being served.

References that memorise less than the model give low risks, which would switch the monitor off. So
the model answers a sample of the candidates. Training must have helped it on its members about as
much as it helped the references on theirs.
"""

import math

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, joined, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.tasks import Disclosure, Model
from leakgauge_models.tasks.class_fit import WrongClassOrder
from leakgauge_service.monitor.references import StoredReferences

_SAMPLE = 500  # of members, and as many non-members
_COSTLY_SAMPLE = 100  # for a model that is slow, or on another server
_ORDER_SAMPLE = 200
_ROWS_AT_ONCE = 50
_MIN_RECORDS = 10
_HARDEST_SHARE = 0.25  # of the candidates. Training hardly changes the fit of the others
# The model's gain may be from this many times the references', to this many.
_LEAST_RATIO = 0.5
_MOST_RATIO = 1.5
_CLEAR_DEVIATIONS = 3.5
_TRIFLE = 0.01  # of the references' fit of their members
_REMEDY = "Audit this model with its whole training set, and give that audit's folder."


def require_like_model(references: StoredReferences, member: Array, model: Model) -> None:
    """Refuses references that are clearly unlike the model. `member` marks its candidates [N]."""
    if references.task.name != model.spec.task.name:
        raise LeakgaugeError(f"Its references have another task than the model. {_REMEDY}")
    fits = _fits(references.task.likelihood(references.signals), model)
    fit_if_in = np.average(fits, axis=0, weights=references.trained)
    fit_if_out = np.average(fits, axis=0, weights=~references.trained)
    members, others = _sample(fit_if_out, member, model)

    # What the model gains on records that it never saw is no memory, but a better model.
    model_gains = _model_fits(model, references.candidates, members) - fit_if_out[members]
    other_gains = np.zeros(1)
    if len(others) >= _MIN_RECORDS:
        other_gains = _model_fits(model, references.candidates, others) - fit_if_out[others]
    model_gains -= other_gains.mean()
    reference_gains = (fit_if_in - fit_if_out)[members]
    trifle = _TRIFLE * fit_if_in[members].mean()
    spread = np.average(fits, axis=1, weights=references.trained).std(ddof=1)

    def is_clearly_positive(differences: Array) -> bool:
        sampling = differences.var() / len(members) + other_gains.var() / len(other_gains)
        allowed = _CLEAR_DEVIATIONS * math.sqrt(sampling + spread**2) + trifle
        return bool(differences.mean() > allowed)

    gains_more = is_clearly_positive(model_gains - _MOST_RATIO * reference_gains)
    gains_less = is_clearly_positive(_LEAST_RATIO * reference_gains - model_gains)
    if gains_more or gains_less:
        _require_class_order(model, references.candidates, member)
    if gains_more:
        raise LeakgaugeError(
            "The model memorises clearly more than these references, so their risks would be too "
            f"low. They are of another recipe, or of an earlier model. {_REMEDY}"
        )
    if gains_less:
        raise LeakgaugeError(
            "The model fits its members far less than these references foretell. They are of "
            f"another model or other labels, or --members is not its training set. {_REMEDY}"
        )


def is_remote(model: Model) -> bool:
    return isinstance(model, ModelAdapter) and model.runtime.is_remote


def _require_class_order(model: Model, candidates: Dataset, member: Array) -> None:
    """Refuses a model whose classes are read in the wrong order, which no audit would mend."""
    if not model.spec.task.scores_classes:
        return
    # Not the hardest ones, on which a model that memorises little is mostly wrong in any case.
    rows = rng_for(0, "checking the order").permutation(np.flatnonzero(member))[:_ORDER_SAMPLE]
    labels = model.spec.task.labels(candidates, "the model's")[rows]
    try:
        model.spec.task.require_right_order(_outputs(model, candidates, rows), labels)
    except WrongClassOrder as error:
        cause = "The model's classes seem to be read in the wrong order."
        if isinstance(model, ModelAdapter) and model.has_lone_score:
            first, second = model.spec.classes
            cause = f"The model's one score is read as that of {second!r}, but suits {first!r}."
        raise LeakgaugeError(f"{cause} {error}") from None


def _sample(fit_if_out: Array, member: Array, model: Model) -> tuple[Array, Array]:
    """Draws members and non-members from the candidates that are hardest to fit unseen."""
    is_heavy = isinstance(model, ModelAdapter) and model.runtime.is_heavy
    size = _COSTLY_SAMPLE if is_heavy or is_remote(model) else _SAMPLE
    random = rng_for(0, "checking references")

    def drawn(rows: Array) -> Array:
        count = max(_COSTLY_SAMPLE, math.ceil(_HARDEST_SHARE * len(rows)))
        hardest = rows[np.argsort(fit_if_out[rows], kind="stable")[:count]]
        return random.permutation(hardest)[:size]

    return drawn(np.flatnonzero(member)), drawn(np.flatnonzero(~member))


def _model_fits(model: Model, candidates: Dataset, rows: Array) -> Array:
    """Asks the model how well it fits these candidates, on the scale of `_fits`."""
    labels = model.spec.task.labels(candidates, "the model's")
    task = model.spec.task.scaled_to(labels)
    outputs = _outputs(model, candidates, rows)
    replies = task.disclose(outputs, Disclosure(), rng_for(0, "no noise"))
    return _fits(task.likelihood(task.signal(replies, labels[rows], Disclosure())), model)


def _outputs(model: Model, candidates: Dataset, rows: Array) -> Array:
    sample = candidates.take(rows).shaped_for(model.spec, "The model")
    return joined([model.predict(batch) for batch in sample.batches(_ROWS_AT_ONCE)])


def _fits(likelihoods: Array, model: Model) -> Array:
    """Gives the labels' likelihoods or, beside a model that has no scores, only 0 or 1."""
    likelihoods = np.nan_to_num(likelihoods)
    return likelihoods if "score" in model.endpoints else likelihoods.round()

"""SeqMIA (Li et al.): how a record fares while a student is distilled from the model."""

import numpy as np
from pydantic import Field

from leakgauge.methods.base import AttackContext, Method, Needs, QueryCost, Scored, Scorer, spread
from leakgauge.oracles.base import Oracle
from leakgauge.references.caching import read_cached, write_cached
from leakgauge_models.common import Array, digest, progress_bar, rng_for
from leakgauge_models.tasks import Classification, Disclosure, classification
from leakgauge_models.training import resolve_recipe

_MAX_EPOCHS = 50
_TEACHING_RECORDS = 20_000  # of a reference, that the classifier of sequences learns from


class Seq(Method):
    """Distils on up to `records` auxiliary records. Each is a query to the target."""

    records: int = Field(default=20_000, ge=2)
    epochs: int | None = Field(default=None, ge=1, le=1000)

    def needs(self) -> Needs:
        return Needs(references=True, auxiliary=2, task=Classification, numbers=True)

    def price(self, context: AttackContext) -> QueryCost:
        return QueryCost(setup=min(self.records, len(context.auxiliary or ())))

    @property
    def max_stand_ins(self) -> int:
        return 2

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        from leakgauge.methods.sequence_classifier import SequenceClassifier

        # The last, since the first ones stand in for the target when a threshold is set.
        teacher = context.references.models[-1]
        lessons = spread(len(teacher.labels), _TEACHING_RECORDS)
        taught = _sequences(teacher, self._snapshots(teacher, context), lessons)
        random = rng_for(context.seed, "seq", "classifier")
        classifier = SequenceClassifier.fitted(taught, teacher.trained[lessons], random)
        snapshots = self._snapshots(oracle, context)
        return lambda rows: Scored(classifier.scores(_sequences(oracle, snapshots, rows)))

    def _snapshots(self, teacher: Oracle, context: AttackContext) -> Array:
        """Distils a student, and gives each candidate's metrics by epoch, [N, epochs, 5]."""
        from leakgauge_models.training.loop import Epoch, train

        references = context.references
        records = context.auxiliary_sample(self.records)
        recipe = references.recipe or resolve_recipe("mlp")
        recipe = recipe.changed(epochs=self.epochs or min(recipe.epochs, _MAX_EPOCHS))
        # The replies are asked for even where the student is kept: it is filed under them.
        replies = teacher.auxiliary_replies(records)
        key = digest(replies, teacher.labels, records.fingerprint, recipe.epochs, context.seed)
        file = references.folder.derived_file("student", key)
        if kept := read_cached(file):
            return kept["metrics"]

        by_epoch = []
        exact = Disclosure()
        random = rng_for(context.seed, "seq", "student")
        with progress_bar("Distilling", recipe.epochs, references.workers.progress) as advance:

            def after_epoch(epoch: Epoch) -> None:
                probabilities = exact.probabilities(epoch.logits_of(context.candidates.x), random)
                by_epoch.append(metrics(probabilities, teacher.labels, exact.floor))
                advance(1)

            floored = np.maximum(replies, np.finfo(np.float32).tiny)
            soft_labels = floored / floored.sum(axis=1, keepdims=True)
            spec = records.spec.changed(classes=teacher.spec.classes)
            train(recipe, spec, records, random, after_epoch, soft_labels)
        snapshots = np.stack(by_epoch, axis=1)
        write_cached(file, {"metrics": snapshots})
        return snapshots


def metrics(probabilities: Array, labels: Array, floor: float) -> Array:
    """Gives loss, max p, the deviation of p, entropy and modified entropy, [rows, 5]."""
    columns = [
        classification.loss_from_confidence(
            classification.confidence(probabilities, labels, floor)
        ),
        probabilities.max(axis=1),
        probabilities.std(axis=1),
        classification.entropy(probabilities, floor),
        classification.modified_entropy(probabilities, labels, floor),
    ]
    return np.stack(columns, axis=1).astype(np.float32)


def _sequences(teacher: Oracle, snapshots: Array, rows: Array) -> Array:
    """Each record's metrics by epoch, with the teacher's last, [rows, epochs + 1, 5]."""
    probabilities = teacher.replies(rows)[:, 0]
    rows = rows[: len(probabilities)]
    last = metrics(probabilities, teacher.labels[rows], teacher.disclosure.floor)
    return np.concatenate([snapshots[rows], last[:, None]], axis=1)

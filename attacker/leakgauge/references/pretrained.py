"""The pretrained model that a text model was fine-tuned from: a reference that saw no candidate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge.references.folder import ReferenceFolder, read_cached, write_cached
from leakgauge_models.common import Array, LeakgaugeError, joined, progress_bar, rng_for, stacked
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.words import hashes_of
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.text import loading
from leakgauge_models.runtimes.text.vocabulary import BaseOptions, wanted_tokens
from leakgauge_models.tasks import Disclosure, LanguageModelling, ModelSpec, Regression
from leakgauge_models.tasks.token_scores import HIDDEN, UNKNOWN_END, TokenScores

_TEXTS_AT_ONCE, _WORTH_STORING, _FOLDS = 256, 64, 5
# Servers spell some tokens in their own ways, and a text may be cut inside a character.
_MAY_DIFFER = 0.1


@dataclass(frozen=True, eq=False)
class PretrainedModel:
    """It is loaded when first needed, and is run once on each text."""

    source: str
    options: ModelOptions
    candidates: Dataset
    progress: bool = False
    folder: ReferenceFolder | None = None  # keeps its outputs for later commands

    @classmethod
    def of(
        cls,
        source: Any,
        options: ModelOptions,
        spec: ModelSpec,
        data: Dataset,
        progress: bool,
        folder: ReferenceFolder | None = None,
    ) -> "PretrainedModel | None":
        """The base, if one is given, of a target with this spec."""
        if source is None:
            return None
        if data.texts is None:
            raise LeakgaugeError("--base is for a text model here. Name its column with --input.")
        task = LanguageModelling.name if spec.is_language_model else None
        own = options.of_text().changed(task=task, context=spec.max_tokens)
        # A token that no text has, such as one for padding, leaves the base as it is.
        whole = "\n".join(data.texts).casefold()
        used = [token for token in wanted_tokens(own) if token.content.casefold() in whole]
        return cls(str(source), BaseOptions.with_tokens(own, used), data, progress, folder)

    @cached_property
    def runtime(self) -> Any:
        return loading.open_base(self.source, self.options)

    @cached_property
    def losses(self) -> Array:
        """Each candidate's loss [N]. For a classifier, under a linear head that did not see it."""
        outputs = self.outputs(self.candidates.texts or ())
        if self.runtime.task is LanguageModelling:
            return -TokenScores(outputs).means
        return _held_out_losses(outputs, self.candidates)

    def outputs(self, texts: Sequence[str]) -> Array:
        known, keys = self._outputs, hashes_of(texts).tolist()
        new = [t for t, key in zip(texts, keys, strict=True) if key not in known]
        new = sorted(dict.fromkeys(new), key=len)
        with progress_bar(
            "The base model", len(new), self.progress and len(new) > _WORTH_STORING
        ) as advance:
            for part in (new[at:][:_TEXTS_AT_ONCE] for at in range(0, len(new), _TEXTS_AT_ONCE)):
                found = self.runtime.predict(cells.from_columns([part]), None)
                known.update(zip(hashes_of(part).tolist(), found, strict=True))
                advance(len(part))
        if len(new) > _WORTH_STORING and self._file:
            stored = {"keys": np.array([*known], np.uint64), "outputs": stacked([*known.values()])}
            write_cached(self._file, stored)
        return stacked([known[key] for key in keys])

    @cached_property
    def _file(self) -> Path | None:
        if self.folder is None:
            return None
        kind = type(self.runtime).__name__
        if self.runtime.writes_special_tokens(self.candidates.texts or ()):
            kind += ", with special tokens as written"
        return self.folder.derived_file("base", self.runtime.fingerprint, kind)

    @cached_property
    def _outputs(self) -> dict[int, Array]:
        """By each text's hash."""
        stored = read_cached(self._file) if self._file else {}
        return dict(zip(stored["keys"].tolist(), stored["outputs"], strict=True)) if stored else {}

    def rounding(self, texts: Sequence[str]) -> float:
        """How far half precision moves a token's log-probability from float32's, on average."""
        from leakgauge_models.runtimes.text.precision import imitate_bfloat16

        options = self.options.changed(dtype="float32", rounded_to=self.runtime.precision.weights)
        twin = replace(self, options=options, progress=False, folder=None)
        if self.runtime.precision.arithmetic == "float32":
            imitate_bfloat16(twin.runtime.module)
        # Rows are as wide as the longest text that they were first run with.
        outputs = joined([self.outputs(texts), twin.outputs(texts)])
        own, other = map(TokenScores, np.split(outputs, 2))
        return float(np.abs(own.filled - other.filled)[own.scored].mean())

    def token_ids(self, texts: Sequence[str], width: int, filler: int) -> Array:
        """The texts' tokens as [texts, width], in the places where `compared` has their gains."""
        ids = np.full((len(texts), width), filler)
        for row, text in zip(ids, self.runtime.tokenizer(texts), strict=True):
            row[: len(text.ids)] = text.ids[:width]
        return ids

    def compared(
        self, texts: Sequence[str], replies: Array, spec: ModelSpec, policy: Disclosure
    ) -> tuple[Array, Array]:
        """The target's log-probabilities less the base's, and a mask of those that both have.

        Both are [texts, tokens]. A base that splits the texts otherwise is refused.
        """
        # Noise would only blur the base, but a token that is hidden must be so from both.
        outputs, steps = self.outputs(texts), policy.changed(noise=0)
        own = spec.task.disclose(outputs, steps, rng_for(0))[:, : replies.shape[1]]
        own = np.pad(own, [(0, 0), (0, replies.shape[1] - own.shape[1])])
        target, base = TokenScores(replies), TokenScores(own)
        both, counts = target.scored & base.scored, TokenScores(outputs).counts
        is_unknown = (target.ends == UNKNOWN_END) | (base.ends == UNKNOWN_END)
        moved = (both & ~is_unknown & (target.ends != base.ends)).sum(axis=1)
        is_ascii = np.array([*map(str.isascii, texts)], bool)
        differs = ((target.counts != counts) & ~(target.cut | base.cut)) | (
            is_ascii & (moved > _MAY_DIFFER * counts)
        )
        if differs.sum() > _MAY_DIFFER * len(texts) + (len(texts) > 2):
            raise LeakgaugeError(
                f"The target and its base, {self.source}, split {differs.sum():,} of "
                f"{len(texts):,} texts into different tokens. Give the model that the target was "
                "fine-tuned from as --base. If tuning added tokens, give a copy of that model "
                "that is saved with the target's tokenizer."
            )
        # A server that does not echo the BOS token gives no value for the token after it.
        both[:, 1:2] &= target.log_probabilities[:, 1:2] != HIDDEN
        if new_tokens := [*self.runtime.new_tokens]:
            # The base cannot predict these, so their large gains would drown those of the words.
            both &= ~np.isin(self.token_ids(texts, both.shape[1], -1), new_tokens)
        return target.filled - base.filled, both & ~differs[:, None]


def expected_tokens(
    spec: ModelSpec, base: PretrainedModel | None, records: Dataset, queries: int
) -> int | None:
    """The tokens in so many queries like the records, or None where the target counts none."""
    if not spec.is_language_model:
        return None
    texts = records.take(slice(None, None, len(records) // 2000 + 1)).texts or []
    counts = base.runtime.token_counts(texts) if base else [len(t.encode()) / 4 for t in texts]
    return round(queries * float(np.clip(counts, 1, spec.max_tokens).mean()))


def _held_out_losses(points: Array, data: Dataset) -> Array:
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.preprocessing import scale

    points = scale(points.astype(float)) / np.sqrt(points.shape[1]) * 5
    losses = np.zeros(len(data))
    folds = rng_for(0, "base", "folds").permutation(len(data)) % _FOLDS
    for own in (folds == fold for fold in np.unique(folds)):
        if data.has_measured_labels:
            labels = Regression(data.kind.spec).labels(data, "")
            fitted = Ridge().fit(points[~own], labels[~own])
            losses[own] = (fitted.predict(points[own]) - labels[own]) ** 2
        elif len({*data.y[~own]}) > 1:
            fitted = LogisticRegression(max_iter=500).fit(points[~own], data.y[~own])
            shares = fitted.predict_proba(points[own]) * (data.y[own, None] == fitted.classes_)
            losses[own] = -np.log(shares.sum(axis=1) + 1e-6)
    return losses

"""What an audit of texts must say: which are nearly copies, which were cut, what was rounded."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from leakgauge.audits.read.records import Records
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.runs.folder import Run
from leakgauge.targets import Description, ReplyCache
from leakgauge.targets.reply_cache import REPLIES_FILE
from leakgauge_models.common import Array, LeakgaugeError, Settings, stacked
from leakgauge_models.inputs.words import SimilarTexts
from leakgauge_models.runtimes import Remark
from leakgauge_models.tasks.token_scores import TokenScores

if TYPE_CHECKING:
    from leakgauge_models.runtimes.text.precision import Precision

ROUNDING_TEXTS = 16
# Two models that round apart differ by about 1.4 times one's rounding, even if nothing was learned.
_CLEAR_OF_ROUNDING = 3
_SAME_MODEL = 1e-4  # in nats a token
_MANY_COPIES = 0.2  # of the non-members. Past that, a finding of no leakage is in doubt


class TextChecks(Settings):
    near_duplicates: int  # non-members that copy a member, exactly or nearly
    max_tokens: int | None  # that the model reads
    cut: int | None  # texts that have more. None where that could not be counted

    @classmethod
    def of(
        cls, records: Records, said: Description, counts: Array | None, runs: Iterable[Run]
    ) -> "TextChecks":
        """Checks the texts. Without their `counts` of tokens, the runs' replies show any cut."""
        texts, most = records.candidates.x[:, 0], said.spec.max_tokens
        similar = SimilarTexts(texts[records.member].tolist())
        copies = np.count_nonzero(similar.matched(texts[~records.member].tolist()))
        cut = None if counts is None else np.count_nonzero(counts > most)
        if cut is None and said.spec.is_language_model:
            paid = ReplyCache(said)
            for run in (each for each in runs if (each.path / REPLIES_FILE).exists()):
                paid.read_run(run.path)
            cut = np.count_nonzero(TokenScores(stacked(paid.stored(records.candidates.x)[1])).cut)
        return cls(near_duplicates=copies, max_tokens=most, cut=cut)

    def remarks(self, records: Records) -> Iterator[Remark]:
        others = int((~records.member).sum())
        if self.near_duplicates:
            yield Remark(
                f"{self.near_duplicates:,} of the {others:,} non-members are near-duplicates of a "
                "member: the same but for spelling or a few words, or a part of it. They were "
                "kept, and the model has partly learned them, so leakage may be understated.",
                is_doubt=self.near_duplicates > _MANY_COPIES * others,
            )
        if self.cut:
            length = f" of {self.max_tokens:,} tokens" if self.max_tokens else ""
            yield Remark(
                f"{self.cut:,} of the {len(records.member):,} texts were cut to the context "
                f"length{length}. What the model learned of the rest was not tested."
            )
        elif self.cut is None and self.max_tokens:
            yield Remark(
                f"The service cuts texts to the context length of {self.max_tokens:,} tokens. How "
                "many were cut is not known."
            )


def on_precision(precision: "Precision", base: PretrainedModel | None) -> Remark:
    """States the type in which a model that the audit serves ran, and its base."""
    text = f"The model {'and its base ' if base else ''}ran in {precision.arithmetic}"
    if precision.weights != precision.arithmetic:
        text += f", with weights that were rounded to {precision.weights}"
    if not precision.is_quantised:
        return Remark(f"{text}.")
    if base is None or base.runtime.precision.is_quantised:
        return Remark(f"{text}, from quantised weights.")
    return Remark(
        "The model's weights are quantised, and its base's are not. That difference can hide what "
        "tuning changed. Save the base as it was quantised for training, and give it as --base.",
        is_doubt=True,
    )


def on_rounding(
    base: PretrainedModel | None, said: Description, rows: Array, replies: Array
) -> Iterator[Remark]:
    """A doubt where tuning moved a language model little further than half precision rounds.

    `replies` are the model's for these `rows` of the candidates.
    """
    if base is None or base.options.dtype == "float32" or not said.spec.is_language_model:
        return
    texts, replies = base.candidates.x[rows[:ROUNDING_TEXTS], 0].tolist(), replies[:ROUNDING_TEXTS]
    try:
        gains, scored = base.compared(texts, replies, said.spec, said.disclosure)
        if not scored.any() or (change := np.abs(gains[scored]).mean()) < _SAME_MODEL:
            return
        rounding = base.rounding(texts)
    except (LeakgaugeError, RuntimeError):  # a second copy of the base may not fit in memory
        text = "The model may run in half precision, and its rounding could not be measured."
        yield Remark(f"{text} Audit it in float32.", is_doubt=True)
        return
    if change > _CLEAR_OF_ROUNDING * rounding:
        return
    text = (
        f"The model differs from its base by {change:.2g} nats a token, and half precision alone "
        f"moves the base by {rounding:.2g}. So rounding could hide leakage. Audit the model's "
        "folder with --model-option dtype=float32."
    )
    if base.options.dtype is None:
        text += " If the endpoint runs in float32, that option says so."
    yield Remark(text, is_doubt=True)

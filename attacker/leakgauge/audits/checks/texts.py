"""What an audit of texts must say of them: which are nearly copies, and which were cut."""

from collections.abc import Iterable, Iterator

import numpy as np

from leakgauge.audits.records import Records
from leakgauge.runs.folder import Run
from leakgauge.targets import Description, ReplyCache
from leakgauge.targets.reply_cache import REPLIES_FILE
from leakgauge_models.common import Array, Settings, stacked
from leakgauge_models.inputs.words import SimilarTexts
from leakgauge_models.runtimes import Remark
from leakgauge_models.tasks.token_scores import TokenScores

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

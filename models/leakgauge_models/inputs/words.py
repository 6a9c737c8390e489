"""A text as its words, and which texts are nearly the same."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from leakgauge_models.common import Array

# Scripts that are written without spaces: Thai, Lao, kana and Han. Each character is a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_AS_WRITTEN = re.compile(rf"\s*(?:[{_UNSPACED}]|[^\s{_UNSPACED}]+)")
# A changed word breaks two pairs. A text may lose those of two words, or of a tenth of its words.
_PAIRS_OF_TWO_WORDS = 4
_SHARE_BROKEN = 0.2
_MIN_PART = 12
_SHARE_OF_PART = 0.75
_PAIRS_AT_ONCE = 2**22
_MAX_LETTERS = 4  # that one character is spelled out as


def words_of(text: str) -> list[str]:
    """Its words and numbers, without letter case, accents, punctuation and invisible characters."""
    folded = text.casefold()
    if not folded.isascii():
        folded = folded.translate({ord(letter): _plain(letter) for letter in set(folded)})
    return _WORD.findall(folded) or text.split()


@lru_cache(maxsize=2**16)
def _plain(character: str) -> str:
    """The letters that a character stands for, without accents. An invisible one has none."""
    parts = unicodedata.normalize("NFKD", character)
    letters = "".join(c for c in parts if unicodedata.category(c) not in ("Mn", "Mc", "Cf"))
    # A few characters stand for a whole phrase, and would make a text up to 18 times as long.
    return letters if len(letters) <= _MAX_LETTERS else character


def written_words(text: str) -> list[str]:
    """Its words as they are written, each with the spaces before it."""
    return _AS_WRITTEN.findall(text)


def hashes_of(parts: Iterable[str]) -> Array:
    """A 64-bit hash of each text, which is the same in every process."""
    return np.fromiter((xxh3_64_intdigest(part.encode()) for part in parts), np.uint64)


class SimilarTexts:
    """Finds the stored texts that a query copies, but for its spelling or a few words.

    Texts match if they have the same letters, or nearly the same pairs of adjacent words, or if
    the pairs of one are mostly among the other's. That depends on no third text.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        keys = list(map(_keys, texts))
        self._known = np.unique(np.concatenate(keys))
        self._sizes = _pair_counts(keys)
        self._stored = self._matrix(keys).T.tocsr()

    def pairs(self, texts: Sequence[str]) -> Iterator[tuple[Array, Array]]:
        """The rows of `texts` and the stored texts that they match, by row, some at a time."""
        step = max(1, _PAIRS_AT_ONCE // len(self._sizes))
        for start in range(0, len(texts), step):
            keys = list(map(_keys, texts[start : start + step]))
            shared = (self._matrix(keys) @ self._stored).tocoo()
            query_sizes = _pair_counts(keys)[shared.row]
            stored_sizes = self._sizes[shared.col]
            shorter = np.minimum(query_sizes, stored_sizes)
            longer = np.maximum(query_sizes, stored_sizes)
            found = _are_alike(shared.data, shorter, longer)
            yield start + shared.row[found], shared.col[found]

    def matched(self, texts: Sequence[str]) -> Array:
        """How many stored texts each of `texts` matches."""
        counts = np.zeros(len(texts), int)
        for rows, _ in self.pairs(texts):
            np.add.at(counts, rows, 1)
        return counts

    def _matrix(self, keys: Sequence[Array]) -> Any:
        """A sparse row for each text, whose product with another counts the pairs they share."""
        from scipy.sparse import csr_array

        flat = np.concatenate(keys)
        ends = np.cumsum([0, *map(len, keys)])
        columns = np.searchsorted(self._known, flat).clip(max=len(self._known) - 1)
        weights = (self._known[columns] == flat).astype(np.float32)
        weights[ends[:-1]] *= 2**16  # the same letters count for more than any pairs
        return csr_array((weights, columns, ends), (len(keys), len(self._known)))


def _keys(text: str) -> Array:
    """A hash of all its letters, and then one for each distinct pair of adjacent words."""
    words = words_of(text)
    pairs = hashes_of(f"{first} {second}" for first, second in pairwise(["", *words, ""]))
    return np.concatenate([hashes_of(["".join(words)]), _distinct(pairs)])


def _pair_counts(keys: Sequence[Array]) -> Array:
    """How many distinct pairs of words each text has, from its `_keys`."""
    return np.array([len(hashes) - 1 for hashes in keys])


def _distinct(hashes: Array) -> Array:
    """Each of one or more hashes once, in order. np.unique is far slower for a long text's."""
    ordered = np.sort(hashes)
    is_new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    return np.asarray(ordered[is_new])


def _are_alike(shared: Array, shorter: Array, longer: Array) -> Array:
    """Judges pairs of texts by how many pairs of words they share, and how many each has."""
    may_break = np.maximum(_PAIRS_OF_TWO_WORDS, _SHARE_BROKEN * longer)
    is_whole = (shared >= longer - may_break) & (2 * shared > longer)
    is_part = (shorter >= _MIN_PART) & (shared >= _SHARE_OF_PART * shorter)
    return np.asarray(is_whole | is_part)


def is_free_text(cells: Iterable[str | None]) -> bool:
    """Whether most of a column's filled cells are distinct, and of several words."""
    filled = [cell for cell in cells if cell]
    return sum(len(written_words(text)) > 2 for text in set(filled)) > len(filled) / 2


def weighed_words(texts: Iterable[str]) -> Any:
    """A sparse matrix [texts, words] of TF-IDF. Marks, case and spaces count, as for a model."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    pattern = r"\w+|[^\w ]| {2,}|^ | $"
    weights = TfidfVectorizer(lowercase=False, token_pattern=pattern, sublinear_tf=True)
    return weights.fit_transform(texts)

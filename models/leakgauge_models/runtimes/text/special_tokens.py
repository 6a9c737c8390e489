"""The tokens that a tokenizer puts round a text, such as BOS, and texts that have them already."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SpecialTokens:
    """Each is spelled as a text would spell it, and is None where the tokenizer adds none."""

    first: str | None
    last: str | None
    count_after: int  # how many tokens it adds after a text

    @classmethod
    def of(cls, tokenizer: Any) -> "SpecialTokens":
        sample = tokenizer("a", return_special_tokens_mask=True)
        names = tokenizer.convert_ids_to_tokens(sample["input_ids"])
        is_added = sample["special_tokens_mask"]
        if all(is_added):
            return cls(None, None, 0)
        first = names[0] if is_added[0] else None
        last = names[-1] if is_added[-1] else None
        return cls(first, last, is_added[::-1].index(0))

    def is_at_start(self, text: str) -> bool:
        """Whether the text starts with the first, as one from a chat template does."""
        return self.first is not None and text.lstrip().startswith(self.first)

    def is_at_end(self, text: str) -> bool:
        return self.last is not None and text.rstrip().endswith(self.last)

    def are_in(self, texts: Iterable[str]) -> bool:
        return any(self.is_at_start(text) or self.is_at_end(text) for text in texts)
